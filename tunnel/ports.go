package tunnel

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// Forward is a local port that leads to an intercepted name or address, or to a service by its name.
type Forward struct {
	Protocol service.Protocol
	Addr     netip.AddrPort
	To       route.Target
}

// Request is what to ask of Open for a flow from src.
func (f Forward) Request(src netip.AddrPort) Request {
	return Request{Protocol: f.Protocol, Src: src, To: f.To, ByServiceName: true}
}

// testablePort is an open socket that can tell a test connection from an application's.
type testablePort interface {
	Expect(test route.Arrival) (arrived <-chan struct{}, forget func())
}

// AddPort lets ExpectTest reach the socket of the proxy or of a forward.
func (t *Tunnel) AddPort(l route.Listener, port testablePort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ports[l] = port
}

// portFor returns the socket at which test would arrive.
func (t *Tunnel) portFor(test route.Arrival) testablePort {
	t.mu.Lock()
	defer t.mu.Unlock()
	for l, port := range t.ports {
		if takes(l, test.Protocol, test.Dst) {
			return port
		}
	}
	return t.currentCapture()
}

// takes reports whether a flow to dst arrives at l.
func takes(l route.Listener, protocol service.Protocol, dst netip.AddrPort) bool {
	return l.Protocol == protocol && l.Addr.Port() == dst.Port() && (l.Addr.Addr().IsUnspecified() || l.Addr.Addr() == dst.Addr())
}

// fixedPort is a local port with one target: a forward, or an entry of Config.Proxies that names no service.
type fixedPort struct {
	listener route.Listener
	target   route.Target
	to       destination // has no service if nothing matches target
}

func (t *Tunnel) fixedPorts(v *view) []fixedPort {
	ports := t.namedProxies(v)
	for _, f := range t.config.Forwards {
		ports = append(ports, fixedPort{route.Listener{Addr: f.Addr, Protocol: f.Protocol}, f.To, t.match(v, f.Request(localClient()))})
	}
	return ports
}

// leadsTo reports whether target names the port's own host or its service, and no other port.
func (p fixedPort) leadsTo(target route.Target) bool {
	if p.to.service == nil || target.Port != 0 && target.Port != p.to.flow.Dst.Port() {
		return false
	}
	return target.Text == p.to.service.Name || target.Name == p.target.Name && target.Addr == p.target.Addr
}

// findAtPort returns the way to target through a fixed port, else through the proxy. It has no service if there is none.
func (t *Tunnel) findAtPort(v *view, target route.Target) (way, error) {
	for _, port := range t.fixedPorts(v) {
		if port.leadsTo(target) {
			return way{port.to, port.listener}, v.listenErrs[port.listener]
		}
	}
	if !t.config.ProxyAddr.IsValid() {
		return way{}, nil
	}
	r := Request{Protocol: service.TCP, Src: localClient(), To: target}
	to := t.matchIntercept(v, r)
	svc := v.dialable(target.Text)
	if to.service == nil && svc != nil {
		r.To, _ = route.FirstTarget(svc)
		r.To.Port = target.Port
		to = t.matchIntercept(v, r)
	}
	return way{to, route.Listener{Addr: t.config.ProxyAddr, Protocol: service.TCP}}, nil
}

// noPortLeadsTo is the error for an intercepted target in a mode that captures nothing.
func noPortLeadsTo(target route.Target) error {
	return fault.New(fault.NoIntercept, "a service intercepts %s, but this sidecar captures nothing, and none of its ports leads there", target).
		WithCheck("add a --forward for it, or --proxy-addr for TCP")
}

// unservedPorts says, for each forward and each entry of Config.Proxies that leads nowhere in v, why.
func (t *Tunnel) unservedPorts(v *view) (problems []error) {
	note := func(name string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s is required: %w", name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.config.Proxies)) {
		if v.dialable(name) != nil {
			_, _, err := t.findByName(v, route.Target{Text: name, Name: name}, service.Flow{Protocol: service.TCP, Name: name})
			note(name, err)
		}
	}
	for _, port := range t.fixedPorts(v) {
		err := v.listenErrs[port.listener]
		if port.to.service == nil {
			_, err = t.explain(v, port.to.flow)
		}
		note(port.target.String(), err)
	}
	return problems
}
