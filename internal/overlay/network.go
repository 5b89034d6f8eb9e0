// Package overlay keeps one identity connected to its OpenZiti network: logged in, its services current and its
// routers dialled. It and its sub-packages are the only code of the product that touches the SDK.
package overlay

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
)

const (
	// soon caps the pause before a retry that requests are waiting for. A repair can take three in a row (login,
	// link, dial), and a request should work within a second of it.
	soon = 300 * time.Millisecond
	// leisurely caps it when nothing is waiting, when only an administrator can help, or when the
	// controller is overloaded.
	leisurely = 2 * time.Second
)

// Config describes one identity's network.
type Config struct {
	// Index tells this network's services from those of the sidecar's other identities.
	Index    int
	Identity *identity.Identity
	// Origin is the identity's file or variable.
	Origin  string
	Dialer  *underlay.Dialer
	Via     underlay.Via
	Version string
	// Budget is the memory that the flows of all networks share. Nil means no limit.
	Budget *memory.Budget
	// Poll is the time between checks for changed services.
	Poll time.Duration
	// ReadOnly leaves the identity's certificate and file alone.
	ReadOnly bool
	// OnChange is called, and must not block, when Services or Status may have changed.
	OnChange func()
	Log      *slog.Logger
}

// Network is safe for concurrent use. Run's goroutine owns the session and the lists; each router and each hosted
// service has a goroutine that follows them.
type Network struct {
	config Config
	log    *slog.Logger
	nudge  chan struct{}
	tasks  sync.WaitGroup

	// mu guards the rest, and the fields of routers and terminators that say so.
	mu      sync.Mutex
	changed chan struct{} // closed and replaced when the session or a router's link changes
	client  *control.Client
	session *control.Session // nil until the first login
	// tenure ends when session is replaced.
	tenure  context.Context
	trouble *status.Problem // with the controller
	tried   bool            // a first round has ended
	renewal *status.Problem

	self      service.Identity
	services  []*service.Service
	posture   []rest_model.PostureResponseCreate
	refreshed time.Time // zero until the first list

	routers       map[string]*router
	routersListed time.Time // when the list first was as it is; zero until the first one
	strangers     bool      // a ticket has named a router that is not in the list
	// unsettled is until when hosts may still be finding their way back to a router that we lost.
	unsettled   time.Time
	tickets     map[ticketKey]*ticket
	terminators map[*terminator]struct{}
}

// New returns a network that does nothing until Run.
func New(config Config) *Network {
	n := &Network{
		config: config, log: config.Log, nudge: make(chan struct{}, 1), changed: make(chan struct{}),
		routers: map[string]*router{}, tickets: map[ticketKey]*ticket{}, terminators: map[*terminator]struct{}{},
	}
	n.client = n.newClient(config.Identity)
	n.trouble = status.Note(nil, n.client.Unanswered())
	return n
}

func (n *Network) newClient(id *identity.Identity) *control.Client {
	return control.New(control.Config{Dialer: n.config.Dialer, Via: n.config.Via, Origin: n.config.Origin, Version: n.config.Version}, id)
}

// Services returns the latest list, which the caller must not change, and whether there has been one.
func (n *Network) Services() ([]*service.Service, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.services, !n.refreshed.IsZero()
}

// Refresh asks for a check of the services ahead of time. Such checks are at least half a second apart.
func (n *Network) Refresh() { signal(n.nudge) }

// AwaitRefresh is Refresh, and returns once a check that began after the call has ended, or ctx has. By then Services
// has the result.
func (n *Network) AwaitRefresh(ctx context.Context) {
	asked := time.Now()
	for n.Refresh(); pause(ctx, 5*time.Millisecond, nil); {
		n.mu.Lock()
		done := n.refreshed.After(asked) || n.trouble != nil
		n.mu.Unlock()
		if done {
			return
		}
	}
}

// Blockers returns why a dial would fail now, the first cause first.
func (n *Network) Blockers() []status.Problem { return n.Status().Blockers }

// Rejected reports whether the controller turns the identity away.
func (n *Network) Rejected() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.revoked()
}

// update changes state under mu, and tells all who follow it.
func (n *Network) update(change func()) {
	n.mu.Lock()
	change()
	close(n.changed)
	n.changed = make(chan struct{})
	n.mu.Unlock()
	n.config.OnChange()
}

// backoff gives the jittered pauses between the retries of one operation.
type backoff struct{ last time.Duration }

func (b *backoff) next(limit time.Duration) time.Duration {
	b.last = min(max(2*b.last, 50*time.Millisecond), limit)
	return b.last/2 + rand.N(b.last/2)
}

// pause waits for d or for wake, which may be nil, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
