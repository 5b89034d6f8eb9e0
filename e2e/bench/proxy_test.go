//go:build linux

package bench

import (
	"net/netip"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

func TestProxy(t *testing.T) {
	measure(t, harness.Options{}, []group{groupProxy}, func(t *testing.T, c *harness.Cluster) {
		address := netip.MustParseAddrPort("127.0.0.1:18080")
		proxied := sidecar("CONNECT", "--proxy-addr="+address.String())
		proxied.proxy = address
		compare(t, c, []program{sidecar("tproxy"), proxied}, []group{groupIdle, groupStream, groupRequest}, "times the cost")
	})
}
