package tunnel

import (
	"context"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// network is one identity's way into its overlay.
type network interface {
	Run(ctx context.Context)
	Services() (services []*service.Service, listed bool)
	Refresh()
	AwaitRefresh(ctx context.Context)
	Warm(ctx context.Context, svc *service.Service)
	Dial(ctx context.Context, svc *service.Service, dial service.Dial, hold time.Duration) (relay.Circuit, error)
	Host(svc *service.Service, host service.Host, serve func(relay.Call)) terminator
	Blockers() []status.Problem
	Rejected() bool
	Status() status.Network
}

type terminator = interface {
	Update(service.CostPrecedence)
	Health(pass bool)
	Close()
}

// Join starts a network, whose services must have as Key.Network the number of those that joined before it.
func (t *Tunnel) Join(n network) {
	ctx, stop := context.WithCancel(t.life)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.networks = append(t.networks, member{network: n, stop: stop})
	t.running.Go(func() { n.Run(ctx) })
}

// Leave stops the network that joined as number index, and takes its services away.
func (t *Tunnel) Leave(index int) {
	t.mu.Lock()
	t.networks[index].left = true
	t.networks[index].stop()
	t.mu.Unlock()
	t.Changed()
}

// member is a network that has joined. It keeps its number after it has left, for the flows that still refer to it.
type member struct {
	network
	stop context.CancelFunc
	left bool
}

// Go runs a task that joins and leaves networks. Its context ends at Close, which waits for it.
func (t *Tunnel) Go(task func(context.Context)) { t.running.Go(func() { task(t.life) }) }

// joined returns the networks that have not left. If all have, it returns the last to join, which is stopped: it says
// why the tunnel is not ready, and keeps its names from going around the overlay.
func (t *Tunnel) joined() (present []network) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.networks {
		if !m.left {
			present = append(present, m.network)
		}
	}
	if len(present) == 0 && len(t.networks) > 0 {
		return []network{t.networks[len(t.networks)-1].network}
	}
	return present
}

func (t *Tunnel) networkOf(svc *service.Service) network {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.networks[svc.Key.Network].network
}

// Refresh tells the networks that someone is waiting: they check their services ahead of time, and retry at once
// whatever has failed. It never blocks.
func (t *Tunnel) Refresh() {
	for _, n := range t.joined() {
		n.Refresh()
	}
}
