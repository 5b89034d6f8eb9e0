package overlay

import (
	"maps"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// Status describes the identity and each hop. A known cause hides its symptoms: with no login, routers are not blamed.
func (n *Network) Status() status.Network {
	n.mu.Lock()
	defer n.mu.Unlock()
	id := n.client.Identity()
	report := status.Network{
		Index: n.config.Index, Name: n.self.Name, ID: id.ID(), CertExpiry: id.Certificate.Leaf.NotAfter,
		Controller: n.client.Status(), Routers: n.routerStatus(), Hosting: n.hosting(),
	}
	report.Controller.Up, report.Controller.Problem = n.trouble == nil, n.trouble
	report.Controller.Login, report.Controller.Refreshed = loginKind(n.session), n.refreshed
	report.Pending = !n.tried
	for _, r := range n.routers {
		report.Pending = report.Pending || r.link == nil && !r.failed
	}

	listed := !n.refreshed.IsZero() && !n.routersListed.IsZero()
	switch {
	case n.trouble != nil && !listed, n.revoked():
		report.Blockers = []status.Problem{*n.trouble}
		return report
	case n.anyRouterUp():
		report.Degraded = n.routerProblems()
	default:
		report.Blockers = n.routerProblems()
	}
	for _, problem := range []*status.Problem{n.trouble, n.renewal} {
		if problem != nil {
			report.Degraded = append(report.Degraded, *problem)
		}
	}
	return report
}

// The methods below expect the caller to hold mu.

func (n *Network) routerStatus() []status.Router {
	routers := []status.Router{}
	for _, name := range slices.Sorted(maps.Keys(n.routers)) {
		r := n.routers[name]
		entry := status.Router{Name: name, Address: r.address, Up: r.up()}
		switch {
		case entry.Up:
			entry.Via, entry.RTT = r.link.RemoteAddr().String(), r.link.RTT()
		case r.problem != nil:
			entry.Problem = r.problem
		default: // its goroutine has yet to notice
			entry.Problem = status.Note(nil, fault.New(fault.RouterUnreachable, "router %s at %s was just lost", name, r.address))
		}
		routers = append(routers, entry)
	}
	return routers
}

func (n *Network) routerProblems() (problems []status.Problem) {
	if len(n.routers) == 0 {
		none := fault.New(fault.NoRouter, "the controller lists no router for this identity").WithCheck("its edge router policies")
		return []status.Problem{{Error: *none, Since: n.routersListed}}
	}
	for _, r := range n.routerStatus() {
		if r.Problem != nil {
			problems = append(problems, *r.Problem)
		}
	}
	return problems
}

func (n *Network) hosting() map[string]status.Hosting {
	all := map[string]status.Hosting{}
	for t := range n.terminators {
		entry := all[t.service.Key.ID]
		t.mu.Lock()
		for _, b := range t.bound {
			if b.Established() {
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
