package tunnel

import (
	"fmt"
	"net/netip"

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

// unservedPorts says why each forward, and each listener of Config.Proxies, that leads nowhere in v does so.
func (t *Tunnel) unservedPorts(v *view) (problems []error) {
	note := func(name string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s is required: %w", name, err))
		}
	}
	for _, forward := range t.config.Forwards {
		to := t.match(v, forward.Request(localClient()))
		if to.service == nil {
			_, err := t.explain(v, to.flow)
			note(forward.To.String(), err)
		}
	}
	for _, named := range t.namedProxies(v) {
		err := v.listenErrs[named.listener]
		if named.to.service == nil {
			_, err = t.explain(v, named.to.flow)
		}
		note(named.name, err)
	}
	return problems
}
