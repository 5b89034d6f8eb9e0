//go:build linux

package bench

import (
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

func TestLogin(t *testing.T) {
	measure(t, harness.Options{NeedsReal: "a realistic login time"}, []group{groupLogin}, func(t *testing.T, c *harness.Cluster) {
		issuer := c.AddIssuer(t, harness.IssuerOptions{})
		byAccount := sidecar("service-account token")
		byAccount.enroll = nil
		byAccount.newPod = func(t *testing.T, _ *harness.Cluster) *harness.Pod {
			token := issuer.Token(t, issuer.AddAccount(t, harness.Agents), harness.TokenOptions{})
			return issuer.NewPod(t, token, harness.PodOptions{})
		}
		compare(t, c, []program{sidecar("one-time token"), byAccount}, []group{groupStart}, "times the cost")
	})
}
