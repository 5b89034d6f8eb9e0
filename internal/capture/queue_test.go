package capture

import (
	"net"
	"net/netip"
	"testing"
)

// bareSocket has no descriptor: the test delivers its datagrams.
func bareSocket() (*udpSocket, *sidecar) {
	s := newSidecar()
	return &udpSocket{intake: &intake{handler: s}, flows: map[flowKey]*udpFlow{}}, s
}

func key(n int) flowKey { return flowKey{src: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(n))} }

func TestQueueIsBoundedInCountAndBytes(t *testing.T) {
	for size, fit := range map[int]int{0: maxQueuedDatagrams, 65000: 16} {
		socket, s := bareSocket()
		for range fit + 3 {
			socket.deliver(key(1), make([]byte, size))
		}
		if len(s.limits) != 3 || <-s.limits != limitUDPQueue {
			t.Fatalf("size %d: want 3 drops from the queue", size)
		}
		flow := next(t, s.flows)
		flow.expect(t, make([]byte, size))
		if socket.deliver(key(1), make([]byte, size)); len(s.limits) != 2 {
			t.Errorf("size %d: reading made no room", size)
		}
	}
}

func TestStalledFlowsLeaveRoomForOthers(t *testing.T) {
	socket, s := bareSocket()
	datagram := make([]byte, 65000)
	for n := range 40 * 16 {
		socket.deliver(key(n/16), datagram)
	}
	dropped := len(s.limits)
	if socket.deliver(key(100), datagram); dropped == 0 || len(s.limits) != dropped {
		t.Errorf("%d drops, then %d", dropped, len(s.limits))
	}
	for n := range 1000 {
		socket.deliver(key(200+n), datagram)
	}
	if held := socket.udp.bytes.Load(); held > maxQueuedTotal {
		t.Errorf("%d bytes are queued", held)
	}
	socket.closeFlows()
	if flows, held := socket.udp.flows.Load(), socket.udp.bytes.Load(); flows != 0 || held != 0 {
		t.Errorf("%d flows and %d bytes are left", flows, held)
	}
}

func TestFlowsAreLimitedUntilOneCloses(t *testing.T) {
	socket, s := bareSocket()
	var last datagrams
	for n := range maxUDPFlows {
		socket.deliver(key(n), nil)
		last = next(t, s.flows)
	}
	socket.deliver(key(maxUDPFlows), nil)
	if what := next(t, s.limits); what != limitUDPFlows {
		t.Fatalf("limited by %s", what)
	}

	check(t, last.Close())
	_, err := last.Write(nil)
	wantError(t, err, net.ErrClosed)
	socket.deliver(key(maxUDPFlows-1), []byte("anew"))
	check(t, last.Close()) // must not end its successor
	socket.deliver(key(maxUDPFlows-1), []byte("more"))
	successor := next(t, s.flows)
	successor.expect(t, []byte("anew"))
	successor.expect(t, []byte("more"))
}
