package tunnel

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

const (
	// directTimeout bounds a connection that does not use the overlay.
	directTimeout = 30 * time.Second
	// maxOutsideHosts bounds outsideHosts, which starts afresh when it is full.
	maxOutsideHosts = 1024
	// outsideFor is how long after its last use a host stays in outsideHosts.
	outsideFor = time.Minute
)

// directTo is the destination of a request that goes around the overlay. An application on another machine gets no
// way to the addresses that only this one can reach.
func directTo(addrs []netip.Addr, r Request) (destination, error) {
	if r.Remote && slices.ContainsFunc(addrs, onThisMachine) {
		return destination{}, fault.New(fault.NoIntercept, "%s is local to the proxy's machine, and the client is not", r.To)
	}
	return destination{flow: flowOf(r), direct: true, addrs: addrs}, nil
}

func onThisMachine(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || addr.IsLinkLocalUnicast() || onAnInterface(addr)
}

func onAnInterface(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

func (t *Tunnel) dialDirect(ctx context.Context, to destination) (relay.Circuit, error) {
	ctx, cancel := context.WithTimeout(ctx, directTimeout)
	defer cancel()
	conn, err := t.config.Underlay.DialUnmarked(ctx, to.addrs, to.flow.Dst.Port())
	if err != nil {
		return nil, fault.New(fault.BackendFailed, "no service intercepts %s, and the direct connection failed: %w", route.TargetOf(to.flow), err)
	}
	return relay.Direct(conn, t.config.Budget)
}

// outsideHosts are the destinations in use that no service names. The first request for one asks the controller whether
// a service has just been added. Later ones rely on the regular poll, so that they cost the controller nothing.
type outsideHosts struct {
	mu       sync.Mutex
	lastUsed map[route.Target]time.Time
}

func (o *outsideHosts) has(target route.Target) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.lastUsed[target]) < outsideFor
}

func (o *outsideHosts) add(target route.Target) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lastUsed == nil || len(o.lastUsed) >= maxOutsideHosts {
		o.lastUsed = map[route.Target]time.Time{}
	}
	o.lastUsed[target] = time.Now()
}
