package link

import (
	"strings"

	"github.com/openziti/channel/v4"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

// Refusal is the router's own word for why it did not do something.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// refusal reads the router's answer to a request, which may quote the request's token.
func refusal(msg *channel.Message, token string) Refusal {
	if token == "" {
		return Refusal(msg.Body)
	}
	return Refusal(strings.ReplaceAll(string(msg.Body), token, fault.Redacted))
}
