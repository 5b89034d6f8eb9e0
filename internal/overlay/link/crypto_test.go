package link

import (
	"testing"

	"github.com/openziti/channel/v4"
	"github.com/openziti/sdk-golang/ziti/edge"
	"github.com/openziti/secretstream/kx"
)

func TestEachFormOfTheCryptoMethod(t *testing.T) {
	keys, err := kx.NewKeyPair()
	if err != nil {
		t.Fatal(err)
	}
	for method, usable := range map[string]bool{"absent": true, "\x00": true, "libsodium": true, "\x01": false, "aes-gcm": false, "\x00\x01": false} {
		msg := channel.NewMessage(edge.ContentTypeDial, nil)
		msg.Headers[edge.PublicKeyHeader] = keys.Public()
		if method != "absent" {
			msg.Headers[edge.CryptoMethodHeader] = []byte(method)
		}
		if _, err := new(Circuit).agree(keys.ServerSessionKeys, msg); (err == nil) != usable {
			t.Errorf("method %q: %v", method, err)
		}
	}
}
