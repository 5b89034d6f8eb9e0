package memnet

import (
	"errors"
	"io"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestANetworkWorksBeforeItsFirstListener(t *testing.T) {
	at := netip.MustParseAddrPort("192.0.2.1:443")
	var n Network
	n.Drop(at, false)
	if _, err := n.DialContext(t.Context(), "tcp", at.String()); !errors.Is(err, syscall.ECONNREFUSED) || n.Dials(at) != 1 {
		t.Errorf("the dial ended with %v, and was counted %d times", err, n.Dials(at))
	}
}

func TestClosingAListenerEndsTheConnectionsThatItHasNotAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network Network
		at := netip.MustParseAddrPort("192.0.2.1:80")
		listener, _ := network.Listen(at)
		conn, err := network.DialContext(t.Context(), "tcp", at.String())
		if err != nil {
			t.Fatal(err)
		}
		_ = listener.Close()
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}
