package overlay

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/throttle"
)

// rebindTime is how long the hosts of services may need to bind again after a router has come or gone.
const rebindTime = 15 * time.Second

// routerPool keeps connections to the identity's edge routers, and says which of them a service session can use.
type routerPool struct {
	dialer   control.Dialer
	budget   *memory.Budget
	log      *slog.Logger
	onChange func()
	// onListStale asks for the routers to be listed again, which also checks the API session.
	onListStale func()
	demand      retry.Demand
	warnings    throttle.Log[string] // by router
	// changed fires when the session or a connection changes.
	changed retry.Broadcast
	// crowded fires when another of a slot's connections may have become the best one for a service.
	crowded retry.Broadcast
	// smallFlows tells the bulk transfers of all connections when to yield.
	smallFlows retry.Demand
	// life is a context that ends when run does. tasks has a goroutine for each slot and each connection.
	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.Mutex // guards the rest, and the fields of slots and connections that say so
	session *control.APISession
	revoked bool
	routers map[string]*router // by id
	// conns has every open connection, including replaced ones that still carry circuits.
	conns          map[*routerConn]struct{}
	listed         time.Time // when the first list came, or zero
	listStale      bool
	rebindingUntil time.Time
	hosted         int // the number of host configs that are being kept bound
	posture        []rest_model.PostureResponseCreate
}

// router is an edge router that the identity may use.
type router struct {
	// A router tells a connection's circuits apart by their id alone, so one connection cannot hold both ends of a dial
	// to ourselves. Hosting therefore has its own, which opens when something is hosted.
	dialing, hosting *slot
	unlist           context.CancelFunc
}

func (r *router) wakeSlots() {
	r.dialing.wake.Send()
	r.hosting.wake.Send()
}

func newRouterPool(config Config) *routerPool {
	p := &routerPool{
		dialer: config.Dialer, budget: config.Budget, log: config.Log, onChange: config.OnChange,
		routers: map[string]*router{}, conns: map[*routerConn]struct{}{},
	}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// run closes all connections when ctx ends.
func (p *routerPool) run(ctx context.Context) {
	<-ctx.Done()
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.tasks.Wait()
}

// adopt keeps a connection that was opened with plan supplied with tokens and posture. The caller holds mu.
func (p *routerPool) adopt(conn *routerConn, plan slotPlan) {
	p.conns[conn] = struct{}{}
	if !slices.Equal(p.posture, plan.posture) { // it changed during the attempt
		conn.SendPosture(p.posture)
	}
	p.tasks.Go(func() { p.passTokens(conn) })
}

// edit runs change under mu, and then wakes whoever waits for a change of the pool.
func (p *routerPool) edit(change func()) {
	p.mu.Lock()
	change()
	p.mu.Unlock()
	p.notifyChange()
}

func (p *routerPool) notifyChange() {
	p.changed.Notify()
	p.onChange()
}

// wakeSlots expects the caller to hold mu.
func (p *routerPool) wakeSlots() {
	for _, r := range p.routers {
		r.wakeSlots()
	}
}

// setSession sets the API session for new connections. Those of an earlier session finish their circuits. If the
// identity is revoked or has changed, they are closed instead, because a 1.6 router would let them go on.
func (p *routerPool) setSession(session *control.APISession, revoked bool) {
	var unwanted []*routerConn
	p.edit(func() {
		if session != nil {
			unwanted = slices.DeleteFunc(slices.Collect(maps.Keys(p.conns)), func(conn *routerConn) bool {
				return !revoked && conn.session.Login.IdentityID == session.Login.IdentityID
			})
		}
		if session != p.session {
			p.listStale = true
			for _, r := range p.routers {
				r.dialing.cancelAttempt()
				r.hosting.cancelAttempt()
			}
		}
		p.session, p.revoked = session, revoked
		p.wakeSlots()
	})
	for _, conn := range unwanted {
		conn.Close()
	}
}

// setList adds and removes routers to match the controller's list.
func (p *routerPool) setList(listed []control.Router) {
	p.mu.Lock()
	changed := p.listed.IsZero() || len(listed) != len(p.routers)
	p.listed = cmp.Or(p.listed, time.Now())
	for id, r := range p.routers { // a router that was renamed starts afresh too
		if !slices.ContainsFunc(listed, func(entry control.Router) bool { return entry.ID == id && entry.Name == r.dialing.name }) {
			r.unlist()
			delete(p.routers, id)
		}
	}
	for _, entry := range listed {
		r := p.routers[entry.ID]
		if r == nil {
			ctx, unlist := context.WithCancel(p.life)
			r = &router{dialing: p.startSlot(ctx, entry, false), hosting: p.startSlot(ctx, entry, true), unlist: unlist}
			p.routers[entry.ID] = r
		}
		r.hosting.applyListing(entry)
		changed = r.dialing.applyListing(entry) || changed
	}
	p.mu.Unlock()
	if changed {
		p.notifyChange()
	}
}

// takeListStale reports whether the routers should be listed now, and clears that mark.
func (p *routerPool) takeListStale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	stale := p.listStale || len(p.routers) == 0
	for _, r := range p.routers { // one that is connected but listed as offline is soon back, as after a controller's restart
		stale = stale || r.dialing.up() && r.dialing.conn.listedOffline.Load()
	}
	p.listStale = false
	return stale
}

func (p *routerPool) markListStale() {
	p.mu.Lock()
	p.listStale = true
	p.mu.Unlock()
	p.onListStale()
}

// relistIfUnknown has the routers listed again if a service session names a router or an address that the pool lacks.
func (p *routerPool) relistIfUnknown(named []control.Router) {
	p.mu.Lock()
	unknown := !p.listed.IsZero() && slices.ContainsFunc(named, func(entry control.Router) bool {
		for _, r := range p.routers {
			if r.dialing.name == entry.Name { // a service session gives no ids
				return r.dialing.address == "" && entry.TLSAddress() != ""
			}
		}
		return true
	})
	p.mu.Unlock()
	if unknown {
		p.markListStale()
	}
}

// addHosted changes the count of host configs. The hosting slots connect only while it is above zero.
func (p *routerPool) addHosted(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosted == 0 {
		p.wakeSlots()
	}
	p.hosted += n
}

// setPosture sends the device's state to each router, and keeps it for later connections.
func (p *routerPool) setPosture(responses []rest_model.PostureResponseCreate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.posture = responses
	for conn := range p.conns {
		conn.SendPosture(responses)
	}
}

// leavesPostureToController reports whether a connected router does not check posture itself, as in ziti 1.6.
func (p *routerPool) leavesPostureToController() bool {
	return p.anyConn(func(conn *routerConn) bool { return !conn.Capabilities().Posture })
}

// uses reports whether a connection was opened with session.
func (p *routerPool) uses(session *control.APISession) bool {
	return p.anyConn(func(conn *routerConn) bool { return conn.session == session })
}

func (p *routerPool) anyConn(matches func(*routerConn) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(p.conns)), matches)
}

// recheck has every connection prove that it is alive, and retries at once where there is none.
func (p *routerPool) recheck() {
	p.edit(func() {
		for conn := range p.conns {
			conn.Recheck()
		}
		p.wakeSlots()
	})
}

// hostsMayBeRebinding reports whether a router has failed or come back so recently that a service may lack its host.
func (p *routerPool) hostsMayBeRebinding() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Before(p.rebindingUntil)
}

// allDown reports whether there are routers, and none of them is connected.
func (p *routerPool) allDown() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.routers) > 0 && !p.anyUp()
}

// anyUp expects the caller to hold mu.
func (p *routerPool) anyUp() bool {
	for _, r := range p.routers {
		if r.dialing.up() {
			return true
		}
	}
	return false
}

// usable returns the connections on which s is valid, the best first, or why there is none. outdated reports that a
// new service session might name more: each names only the routers that were online and allowed when it was made.
func (p *routerPool) usable(s *serviceSession) (conns []*routerConn, outdated bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var down *status.Problem
	for _, r := range p.routers {
		slot := r.dialing
		if s.key.kind == rest_model.DialBindBind {
			slot = r.hosting
		}
		switch named := slices.ContainsFunc(s.Routers, func(entry control.Router) bool { return entry.Name == slot.name }); {
		case !named:
			outdated = outdated || slot.up() && slot.conn.opened.After(s.asked)
		case slot.up() && slot.conn.takesRequests(s.owner):
			conns = append(conns, slot.conn)
		case slot.problem != nil:
			down = slot.problem
		}
	}
	if len(conns) > 0 {
		rank(conns)
		return conns, outdated, nil
	}
	// The session's routers are down and another is up, which a changed policy may have opened to the service.
	outdated = outdated || down != nil && p.anyUp() && time.Since(s.asked) > time.Second
	if problems := p.describe().problems; down == nil && len(problems) > 0 {
		down = &problems[0]
	}
	if down == nil {
		return nil, outdated, fault.New(fault.RouterUnreachable, "no router of service %s is connected", s.name)
	}
	return nil, outdated, &down.Error
}
