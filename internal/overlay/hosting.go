package overlay

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

const (
	// auditsPerReview bounds the requests of a pod that hosts many services. They take turns.
	auditsPerReview = 20
	// createdSlack allows for the controller's clock, which we know only to the second, and for its cluster's other clocks.
	createdSlack = 5 * time.Second
)

// Terminator is a host config that is being kept bound. It is an alias, so that a consumer can declare its own.
type Terminator = interface {
	// Update changes cost and precedence, on the routers of now and of later.
	Update(service.CostPrecedence)
	// Health sends a health event.
	Health(pass bool)
	// Close unbinds. Accepted circuits go on.
	Close()
}

// hosting knows the network's terminators. Each has a goroutine of its own.
type hosting struct {
	keeper   *sessionKeeper
	routers  *routerPool
	sessions *serviceSessions
	log      *slog.Logger

	mu sync.Mutex
	// terminators has the time at which each was last audited.
	terminators map[*terminator]time.Time
}

func newHosting(config Config, keeper *sessionKeeper, routers *routerPool, sessions *serviceSessions) *hosting {
	return &hosting{keeper: keeper, routers: routers, sessions: sessions, log: config.Log, terminators: map[*terminator]time.Time{}}
}

func (h *hosting) add(svc *service.Service, host service.Host, serve func(relay.Call)) *terminator {
	ctx, cancel := context.WithCancel(h.routers.life)
	t := &terminator{
		hosting: h, service: svc, host: host, serve: serve, listener: link.NewListener(svc.Encrypted), wanted: host.CostPrecedence,
		wake: newNudge(), cancel: cancel, done: make(chan struct{}), refusals: map[string]*bindRefusal{},
	}
	h.mu.Lock()
	h.terminators[t] = time.Time{}
	h.mu.Unlock()
	h.routers.addHosted(1)
	go t.run(ctx)
	return t
}

func (h *hosting) remove(t *terminator) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, present := h.terminators[t]; present {
		delete(h.terminators, t)
		h.routers.addHosted(-1)
	}
}

// all returns the terminators, beginning with those whose audit is longest ago.
func (h *hosting) all() []*terminator {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedFunc(maps.Keys(h.terminators), func(a, b *terminator) int { return h.terminators[a].Compare(h.terminators[b]) })
}

// servicesChanged ends the pauses after refused binds, since the change may have been their cure.
func (h *hosting) servicesChanged() {
	for _, t := range h.all() {
		t.retryNow.Store(true)
		t.wake.send()
	}
}

// audit binds again wherever the controller has lost one of our terminators. No router tells a host of that.
func (h *hosting) audit(ctx context.Context, session *control.APISession) {
	if h.keeper.mayHaveRestarted() { // the routers are still registering theirs
		return
	}
	all := h.all()
	for _, t := range all[:min(len(all), auditsPerReview)] {
		h.mu.Lock()
		if _, present := h.terminators[t]; present {
			h.terminators[t] = time.Now()
		}
		h.mu.Unlock()
		if err := t.audit(ctx, session); err != nil {
			h.log.Debug("the terminators of a service could not be listed", "service", t.service.Name, "cause", err)
			return
		}
	}
}

// audit marks the bindings that have no terminator at the controller. A client is not told whose each terminator is,
// so ours is recognised by its router, its instance and the time at which it was made.
func (t *terminator) audit(ctx context.Context, session *control.APISession) error {
	t.mu.Lock()
	var bindings []*binding
	var from, to time.Time
	for _, b := range t.bindings {
		if b.Established() && b.confirmations > 0 {
			if bindings == nil || b.madeAfter.Before(from) {
				from = b.madeAfter
			}
			if b.madeBefore.After(to) {
				to = b.madeBefore
			}
			bindings = append(bindings, b)
		}
	}
	t.mu.Unlock()
	if len(bindings) == 0 {
		return nil
	}
	listed, err := session.Terminators(ctx, t.service.Key.ID, from, to)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range bindings {
		found := slices.ContainsFunc(listed, func(other control.Terminator) bool {
			return other.RouterID == b.conn.routerID && other.Instance == t.host.Instance && !other.Created.Before(b.madeAfter) && !other.Created.After(b.madeBefore)
		})
		if !found && !b.madeBefore.After(to) { // or it was confirmed again while we asked
			t.hosting.log.Warn("the controller has lost our terminator; binding again", "service", t.service.Name, "router", b.conn.router)
			// Under the same listener id, the router would hand the lost terminator over instead of making a new one.
			b.lost, t.listener = true, t.listener.WithNewID()
			t.wake.send()
		}
	}
	return nil
}

// status is keyed by service id.
func (h *hosting) status() map[string]status.Hosting {
	all := map[string]status.Hosting{}
	for _, t := range h.all() {
		entry := all[t.service.Key.ID]
		t.mu.Lock()
		for _, b := range t.bindings {
			if b.Established() && !b.lost {
				entry.Terminators++
			}
		}
		if t.problem != nil {
			entry.Problem = t.problem
		}
		t.mu.Unlock()
		all[t.service.Key.ID] = entry
	}
	return all
}
