package capture

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// proofPort is the port of the pool's first address on which capture is tested. No name is given that address.
const proofPort = 9

// TestAddr is where a test connection goes that needs no service: tproxy takes it, and passes it to no Handler.
// It is zero without tproxy.
func (c *Capture) TestAddr() netip.AddrPort { return c.intake.expected.proofAddr }

func proofAddr(pool netip.Prefix) netip.AddrPort {
	return netip.AddrPortFrom(pool.Masked().Addr(), proofPort)
}

// expectations are the test connections that someone is about to make. The zero value has none.
type expectations struct {
	// proofAddr is set before any socket is served.
	proofAddr netip.AddrPort
	// count lets ordinary flows pass without the lock.
	count atomic.Int32

	mu      sync.Mutex
	waiting map[chan struct{}]route.Arrival
}

// Expect announces a test connection or datagram, by its protocol, destination and source port. That flow is ended
// as it arrives, so it costs no dial. arrived gets a value when any flow to that destination has come through, since
// a mesh's proxy connects from a port of its own. The caller must call forget.
func (c *Capture) Expect(test route.Arrival) (arrived <-chan struct{}, forget func()) {
	return c.intake.expected.add(test)
}

func (e *expectations) add(test route.Arrival) (<-chan struct{}, func()) {
	arrived := make(chan struct{}, 1)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiting == nil {
		e.waiting = map[chan struct{}]route.Arrival{}
	}
	e.waiting[arrived] = test
	e.count.Add(1)
	return arrived, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.waiting, arrived)
		e.count.Add(-1)
	}
}

// isTest tells those who wait for arrival's destination, and reports whether the flow is only a test.
func (e *expectations) isTest(arrival route.Arrival) bool {
	isTest := arrival.Dst == e.proofAddr
	if e.count.Load() == 0 {
		return isTest
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for arrived, test := range e.waiting {
		if test.Protocol == arrival.Protocol && test.Dst == arrival.Dst {
			signal(arrived)
			isTest = isTest || test.Src.Port() == arrival.Src.Port()
		}
	}
	return isTest
}

// signal leaves a value in a channel of capacity 1, unless it has one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
