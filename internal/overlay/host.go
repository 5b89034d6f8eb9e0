package overlay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/openziti/edge-api/rest_model"
	"github.com/openziti/sdk-golang/ziti/edge"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// establishTimeout is how long a router may take to register a terminator before we start over.
const establishTimeout = time.Minute

// Terminator is a host config that is being kept bound. It is an alias, so that a consumer can declare its own.
type Terminator = interface {
	// Update changes cost and precedence, on the routers of now and of later.
	Update(service.CostPrecedence)
	// Health sends a health event.
	Health(pass bool)
	// Close unbinds. Accepted circuits go on.
	Close()
}

type terminator struct {
	network  *Network
	service  *service.Service
	host     service.Host
	serve    func(relay.Call)
	listener link.Listener
	wake     chan struct{}
	cancel   context.CancelFunc
	done     chan struct{}

	mu             sync.Mutex // guards the rest; only run's goroutine changes bound
	costPrecedence service.CostPrecedence
	bound          map[*tie]*binding
	problem        *status.Problem
}

type binding struct {
	*link.Binding
	ticket         *ticket
	since          time.Time
	costPrecedence service.CostPrecedence // the last that the router was told
}

// Host binds host on up to host.MaxRouters routers, and binds again whenever a binding is lost. serve gets each dial
// on a goroutine of its own.
func (n *Network) Host(svc *service.Service, host service.Host, serve func(relay.Call)) Terminator {
	ctx, cancel := context.WithCancel(context.Background())
	t := &terminator{
		network: n, service: svc, host: host, serve: serve, listener: link.NewListener(svc.Encrypted), costPrecedence: host.CostPrecedence,
		wake: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{}), bound: map[*tie]*binding{},
	}
	n.mu.Lock()
	n.terminators[t] = struct{}{}
	first := len(n.terminators) == 1
	n.mu.Unlock()
	if first {
		n.update(func() {}) // the links for hosting are needed now
	}
	go t.run(ctx)
	return t
}

func (t *terminator) Update(costPrecedence service.CostPrecedence) {
	t.mu.Lock()
	t.costPrecedence = costPrecedence
	t.mu.Unlock()
	signal(t.wake)
}

// sendCostPrecedence brings the bindings up to date. A router ignores an update for one that is not established yet.
func (t *terminator) sendCostPrecedence() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range t.bound {
		if b.costPrecedence != t.costPrecedence && b.Established() {
			b.costPrecedence = t.costPrecedence
			b.Update(b.costPrecedence.Cost, edge.Precedence(b.costPrecedence.Precedence))
		}
	}
}

func (t *terminator) Health(pass bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range t.bound {
		b.Health(pass)
	}
}

func (t *terminator) Close() {
	t.cancel()
	<-t.done
	t.network.mu.Lock()
	defer t.network.mu.Unlock()
	delete(t.network.terminators, t)
}

func (t *terminator) run(ctx context.Context) {
	defer close(t.done)
	defer t.prune(func(*tie, *binding) bool { return true })
	var retry backoff
	for ctx.Err() == nil {
		t.network.mu.Lock()
		changed := t.network.changed
		t.network.mu.Unlock()

		t.sendCostPrecedence()
		settled, err := t.reconcile(ctx)
		if ctx.Err() == nil {
			t.note(err)
		}
		var again <-chan time.Time
		switch {
		case fault.Is(err, fault.NoService), fault.Is(err, fault.NoRouter):
			pause(ctx, retry.next(leisurely), changed)
			continue
		case err != nil:
			pause(ctx, retry.next(soon), changed)
			continue
		case !settled:
			again = time.After(leisurely)
		default:
			retry = backoff{}
		}
		select {
		case <-changed:
		case <-t.wake:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// reconcile binds where a binding is missing. settled reports that nothing is left to wait for.
func (t *terminator) reconcile(ctx context.Context) (settled bool, err error) {
	n := t.network
	t.prune(func(_ *tie, b *binding) bool {
		if b.Err() == nil && (b.Established() || time.Since(b.since) < establishTimeout) {
			return false
		}
		if refusal, ok := errors.AsType[link.Refusal](b.Err()); ok {
			n.dropTicket(b.ticket)
			err = t.refused(refusal)
		}
		return true
	})
	if err != nil {
		return false, err
	}
	ticket, err := n.ticket(ctx, t.service, rest_model.DialBindBind)
	if err != nil {
		return false, err
	}
	paths, err := n.paths(ticket, t.service.Name)
	if err != nil {
		return false, err
	}

	wanted := map[*tie]bool{}
	for _, via := range paths { // those that are bound already keep their place
		if t.bound[via.tie] != nil {
			wanted[via.tie] = true
		}
	}
	for _, via := range paths {
		if len(wanted) < t.host.MaxRouters && !wanted[via.tie] {
			if failed := t.bind(ctx, via, ticket); failed != nil {
				err = failed
			} else {
				wanted[via.tie] = true
			}
		}
	}
	for via := range wanted {
		if !t.bound[via].Established() {
			return false, err
		}
	}
	if len(wanted) > 0 { // a retired link serves until its successor does
		t.prune(func(via *tie, _ *binding) bool { return !wanted[via] })
	}
	return true, err
}

func (t *terminator) bind(ctx context.Context, via path, ticket *ticket) error {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	t.mu.Lock()
	costPrecedence := t.costPrecedence
	t.mu.Unlock()
	bound, err := via.Bind(ctx, link.BindOptions{
		Token: ticket.Token, Listener: t.listener, Instance: t.host.Instance,
		Cost: costPrecedence.Cost, Precedence: edge.Precedence(costPrecedence.Precedence),
		Serve: t.serve, Changed: func() { signal(t.wake) },
	})
	if refusal, ok := errors.AsType[link.Refusal](err); ok {
		t.network.dropTicket(ticket)
		return t.refused(refusal)
	}
	if err != nil {
		return fault.New(fault.RouterUnreachable, "router %s: %w", via.router, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bound[via.tie] = &binding{Binding: bound, ticket: ticket, since: time.Now(), costPrecedence: costPrecedence}
	return nil
}

func (t *terminator) refused(refusal link.Refusal) error {
	t.network.Refresh()
	return fault.New(fault.NoHost, "a router will not let us host service %s: %w", t.service.Name, refusal)
}

func (t *terminator) prune(unwanted func(*tie, *binding) bool) {
	for via, b := range t.bound {
		if unwanted(via, b) {
			b.Close()
			t.mu.Lock()
			delete(t.bound, via)
			t.mu.Unlock()
		}
	}
}

func (t *terminator) note(err error) {
	t.mu.Lock()
	before := t.problem
	t.problem = status.Note(before, err)
	t.mu.Unlock()
	// A router or controller that is down has its own line in the log.
	if reason := fault.From(err); err != nil && reason.Reason.ExitCode() == fault.NoHost.ExitCode() && (before == nil || before.Message != reason.Message) {
		t.network.log.Warn("cannot host", "service", t.service.Name, "error", err)
	}
}
