package tunnel

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

const (
	// retryEvery is the pace of work that no event announces: a port that was taken, a required service.
	retryEvery = 500 * time.Millisecond
	// warmServices is how many services get their service session ahead of their first dial. Each costs the controller a signature.
	warmServices = 16
)

// capture is the kernel's side of the tunnel.
type capture interface {
	Apply(route.Plan) (map[route.Listener]error, error)
	AddSourceAddr(netip.Addr) (release func(), err error)
}

// view is one consistent state of the services. It never changes once it is published.
type view struct {
	// complete is set once every network has listed its services.
	complete bool
	built    time.Time
	services []*service.Service // by name
	byKey    map[service.Key]*service.Service
	table    *route.Table

	listeners []route.Listener
	// listenErrs says why each listener that is missing could not be opened.
	listenErrs map[route.Listener]error
	// unserved says, by service name, what this mode cannot do for it.
	unserved map[string][]string
	// broken is why the kernel's rules are not the table's.
	broken *status.Problem
}

// reconciler is the state of Run's goroutine.
type reconciler struct {
	*Tunnel
	capture  capture
	listed   []*service.Service // as the networks gave them
	hosted   map[service.Key]*hosted
	draining bool
	ready    bool
	reported map[finding]bool
}

func (r *reconciler) follow(stop <-chan struct{}) {
	for {
		r.reconcile()
		v := r.view.Load()
		awaited := v.complete && len(r.missing(v)) > 0
		if awaited {
			r.Refresh()
		}
		r.logReadiness(v)
		var retry <-chan time.Time
		if awaited || v.broken != nil || len(v.listenErrs) > 0 {
			retry = time.After(retryEvery)
		}
		select {
		case <-stop:
			return
		case <-r.dirty:
		case <-retry:
		}
	}
}

// reconcile rebuilds everything from a whole snapshot. The kernel's rules go in before the table is published.
func (r *reconciler) reconcile() {
	listed, some, complete := r.snapshot()
	old := r.view.Load()
	changed := old.byKey == nil || complete != old.complete || !slices.Equal(listed, r.listed)
	if !some || !changed && old.broken == nil && len(old.listenErrs) == 0 {
		return
	}
	next := *old
	if changed {
		r.listed, next = listed, r.build(listed, complete)
	}
	plan := route.Plan{Listeners: next.listeners}
	if r.config.Mode == Transparent {
		plan.Rules = next.table.Rules()
	}
	var err error
	r.publishing.Lock()
	next.listenErrs, err = r.capture.Apply(plan)
	next.broken = status.Note(old.broken, err)
	r.view.Store(&next)
	r.publishing.Unlock()
	if complete && !old.complete {
		close(r.settled)
	}
	r.logFindings(&next)
	if !changed {
		return
	}
	r.flows.revoke(next.byKey)
	if !r.draining && !r.config.DialOnly {
		r.host(next.services)
		r.running.Go(func() { r.warm(&next) })
	}
	if old.complete {
		r.log.Info("services changed", "services", len(next.services))
	}
}

// snapshot gathers the networks' services. An identity that is rejected does not keep the others' view incomplete,
// and yields the services that another has too. It keeps the rest, so that their names do not go around the overlay.
func (r *reconciler) snapshot() (all []*service.Service, some, complete bool) {
	complete = true
	var ofRejected []*service.Service
	for _, n := range r.joined() {
		services, listed := n.Services()
		if some = some || listed; n.Rejected() {
			ofRejected = append(ofRejected, services...)
		} else {
			all, complete = append(all, services...), complete && listed
		}
	}
	if len(ofRejected) > 0 {
		working := map[string]bool{}
		for _, svc := range all {
			working[svc.Key.ID] = working[svc.Key.ID] || svc.CanDial
		}
		all = append(all, slices.DeleteFunc(ofRejected, func(svc *service.Service) bool { return working[svc.Key.ID] })...)
	}
	return all, some, complete || r.view.Load().complete
}

func (r *reconciler) build(listed []*service.Service, complete bool) view {
	v := view{
		complete: complete, built: time.Now(), byKey: make(map[service.Key]*service.Service, len(listed)), unserved: map[string][]string{},
		services: slices.SortedFunc(slices.Values(listed), func(a, b *service.Service) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key.Network, b.Key.Network))
		}),
		table: route.Build(nil),
	}
	for _, svc := range listed {
		v.byKey[svc.Key] = svc
	}
	if r.config.Mode.Intercepts() {
		v.table = route.Build(v.services)
		if err := r.config.Book.Keep(v.table.Names()); err != nil {
			r.log.Error("some names have no address; widen --pool", "cause", err)
		}
	}
	if r.config.Mode == Listen {
		var unserved []route.Unserved
		v.listeners, unserved = v.table.Listeners(r.config.Book.Addr)
		for _, u := range unserved {
			v.unserved[u.Service] = append(v.unserved[u.Service], u.Why)
		}
	}
	if r.config.Mode != HostOnly {
		r.addProxies(&v)
	}
	return v
}

// warm fetches the service sessions of the required services, and of all when they are few.
func (t *Tunnel) warm(v *view) {
	var wanted []*service.Service
	for _, target := range t.config.Require {
		if svc, _, err := t.find(v, target); err == nil && svc.CanDial {
			wanted = append(wanted, svc)
		}
	}
	if len(v.services) <= warmServices {
		wanted = append(wanted, v.services...)
	}
	for _, svc := range wanted {
		if svc.Intercept != nil && t.config.Mode.Intercepts() || len(t.proxiesOf(svc)) > 0 {
			t.networkOf(svc).Warm(t.life, svc)
		}
	}
}

// finding is something about the services that an operator should hear of once.
type finding struct{ service, text string }

func (r *reconciler) logFindings(v *view) {
	current := map[finding]bool{}
	note := func(f finding, message string) {
		if current[f] = true; !r.reported[f] {
			r.log.Warn(message, "service", f.service, "why", f.text)
		}
	}
	for name, problems := range r.problems(v) {
		for _, text := range problems {
			note(finding{name, text}, "service not fully served")
		}
	}
	for _, conflict := range v.table.Conflicts() {
		note(finding{conflict.Loser, conflict.String()}, "services conflict")
	}
	r.reported = current
}

func (r *reconciler) logReadiness(v *view) {
	blockers := r.Blockers()
	switch ready := len(blockers) == 0; {
	case ready == r.ready, r.draining:
	case ready:
		r.log.Info("ready", "services", len(v.services), "uptime", time.Since(r.started).Round(time.Millisecond))
	default:
		r.log.Warn("not ready", "error", &blockers[0].Error)
	}
	r.ready = len(blockers) == 0
}
