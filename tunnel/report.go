package tunnel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// Blockers returns why a first request would fail, the first cause first. With none, the tunnel is ready.
func (t *Tunnel) Blockers() []status.Problem {
	t.mu.Lock()
	stage := t.stage
	t.mu.Unlock()
	if stage != nil {
		return []status.Problem{*stage}
	}
	v := t.view.Load()
	blockers := []status.Problem{}
	if broken := cmp.Or(t.currentCapture().Blocker(), v.broken); broken != nil {
		blockers = append(blockers, *broken)
	}
	blockers = append(blockers, takenPorts(v)...)
	for _, n := range t.joined() {
		blockers = append(blockers, n.Blockers()...)
	}
	switch {
	case v.complete:
		blockers = append(blockers, t.missing(v)...)
	case len(blockers) == 0:
		blockers = append(blockers, status.Problem{Error: *fault.New(fault.Starting, "the services are being applied"), Since: t.started})
	}
	return blockers
}

// takenPorts returns a problem if another program has the port of an intercepted name, and so gets its connections.
func takenPorts(v *view) []status.Problem {
	if len(v.listenErrs) == 0 {
		return nil
	}
	for _, l := range v.listeners {
		if l.Pinned == (service.Key{}) && fault.Is(v.listenErrs[l], fault.PortInUse) {
			return []status.Problem{{Error: *fault.From(v.listenErrs[l]), Since: v.built}}
		}
	}
	return nil
}

// missing returns a problem for each required target, each forward and each argument of `proxy` that v does not serve.
func (t *Tunnel) missing(v *view) (problems []status.Problem) {
	var causes []error
	for _, target := range t.config.Require {
		_, err := t.find(v, target)
		if err != nil {
			causes = append(causes, fmt.Errorf("%s is required: %w", target, err))
		}
	}
	for _, cause := range append(causes, t.unservedPorts(v)...) {
		problems = append(problems, status.Problem{Error: *fault.From(cause), Since: v.built})
	}
	return problems
}

// Report describes the tunnel, with its open flows if connections is set.
func (t *Tunnel) Report(connections bool) status.Report {
	v := t.view.Load()
	report := status.Report{Blockers: t.Blockers(), Degraded: []status.Problem{}, Networks: []status.Network{}, Services: []status.Service{}}
	report.Ready = len(report.Blockers) == 0
	if t.config.Mode.Intercepts() {
		report.Capture = t.currentCapture().Status()
	}
	hosting := map[service.Key]status.Hosting{}
	for _, n := range t.joined() {
		state := n.Status()
		for id, entry := range state.Hosting {
			hosting[service.Key{Network: state.Index, ID: id}] = entry
		}
		report.Networks, report.Degraded = append(report.Networks, state), append(report.Degraded, state.Degraded...)
	}
	problems, ports := t.problems(v), t.fixedPorts(v)
	for _, svc := range v.services {
		entry := status.Service{Name: svc.Name, Address: t.addressOf(svc, ports), Problems: problems[svc.Name]}
		if entry.Address == "" {
			entry.NoAddress = t.whyNoAddress(svc)
		}
		entry.Traffic, entry.LastError = t.flows.trafficOf(svc.Key)
		if hosted, ok := hosting[svc.Key]; ok {
			entry.Hosting = &hosted
		}
		report.Services = append(report.Services, entry)
	}
	report.Unmatched, _ = t.flows.trafficOf(service.Key{})
	for _, conflict := range v.table.Conflicts() {
		report.Conflicts = append(report.Conflicts, conflict.String())
	}
	if connections {
		report.Connections = t.flows.connections()
	}
	return report
}

func (t *Tunnel) addressOf(svc *service.Service, ports []fixedPort) string {
	var parts []string
	if svc.Intercept != nil && t.servesIntercepts() {
		parts = append(parts, svc.Intercept.String())
	}
	for _, proxy := range t.proxiesOf(svc) {
		parts = append(parts, fmt.Sprintf("proxy %s %d", join(proxy.Protocols, ","), proxy.Port))
	}
	for _, port := range ports {
		if port.to.service == svc {
			parts = append(parts, fmt.Sprintf("forward %s %s", port.listener.Protocol, port.listener.Addr))
		}
	}
	return strings.Join(parts, "; ")
}

func (t *Tunnel) whyNoAddress(svc *service.Service) string {
	switch {
	case !svc.CanDial:
		return "no Dial policy"
	case !t.servesIntercepts():
		return t.config.Mode.String() + " mode intercepts nothing"
	case len(svc.Problems) > 0:
		return "no usable intercept.v1"
	}
	return "no intercept.v1"
}

// problems returns, by service name, the parts of each service that are not in effect.
func (t *Tunnel) problems(v *view) map[string][]string {
	problems := map[string][]string{}
	for _, svc := range v.services {
		if all := slices.Concat(svc.Problems, v.unserved[svc.Name]); len(all) > 0 {
			problems[svc.Name] = all
		}
	}
	for _, l := range v.listeners {
		if v.listenErrs[l] == nil {
			continue
		}
		svc := v.byKey[l.Pinned]
		if svc == nil {
			name, _ := t.config.Book.Name(l.Addr.Addr())
			svc = v.table.Match(service.Flow{Protocol: l.Protocol, Name: name, Src: sourceFor(l.Addr), Dst: l.Addr})
		}
		if svc != nil {
			problems[svc.Name] = append(problems[svc.Name], v.listenErrs[l].Error())
		}
	}
	return problems
}
