package memnet

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
)

func TestANetworkWorksBeforeItsFirstListener(t *testing.T) {
	at := netip.MustParseAddrPort("192.0.2.1:443")
	var n Network
	n.Drop(at, false)
	if _, err := n.DialContext(t.Context(), "tcp", at.String()); !errors.Is(err, syscall.ECONNREFUSED) || n.Dials(at) != 1 {
		t.Errorf("the dial ended with %v, and was counted %d times", err, n.Dials(at))
	}
}
