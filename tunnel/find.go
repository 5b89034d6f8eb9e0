package tunnel

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// way is how an application reaches a destination.
type way struct {
	destination
	// port is the proxy's, a forward's or a service's own local port. It is zero for a flow that is captured, and for a
	// service that is only hosted.
	port route.Listener
}

// find returns the way to target: through capture if the mode has that, else through a local port.
func (t *Tunnel) find(v *view, target route.Target) (way, error) {
	if t.inPool(target.Addr) { // capture takes such an address for its name, and never for part of a CIDR
		name, known := t.config.Book.Name(target.Addr)
		if !known {
			_, err := t.explain(v, flowOf(Request{Protocol: service.TCP, To: target}))
			return way{}, err
		}
		target.Name, target.Addr = name, netip.Addr{}
	}
	var captureErr error
	if t.config.Mode.Intercepts() {
		svc, wanted, err := t.findCaptured(v, target)
		if err == nil {
			return way{destination: destination{service: svc, flow: wanted}}, nil
		}
		captureErr = err
	}
	found, err := t.findAtPort(v, target)
	switch {
	case found.service != nil:
		return found, err
	case captureErr != nil:
		return way{}, captureErr
	}
	svc, wanted, err := t.findByName(v, target, flowOf(Request{Protocol: service.TCP, To: target}))
	if err != nil {
		for _, protocol := range []service.Protocol{service.TCP, service.UDP} {
			intercepted := t.match(v, Request{Protocol: protocol, Src: localClient(), To: target, ByServiceName: true}).service
			if svc == nil && intercepted != nil && intercepted.Intercept != nil {
				return way{}, noPortLeadsTo(target)
			}
		}
		return way{}, err
	}
	found = way{destination: destination{service: svc, flow: wanted}}
	if wanted.Dst.IsValid() {
		found.port = route.Listener{Addr: wanted.Dst, Protocol: wanted.Protocol}
	}
	return found, nil
}

// servesIntercepts reports whether applications can reach what the services intercept, by capture or through the proxy.
func (t *Tunnel) servesIntercepts() bool {
	return t.config.Mode.Intercepts() || t.config.ProxyAddr.IsValid()
}

// findCaptured returns the service and the flow that target stands for: an intercepted name or address, else a service's
// own name. With no port, the flow goes to the lowest TCP port, else the lowest UDP port.
func (t *Tunnel) findCaptured(v *view, target route.Target) (*service.Service, service.Flow, error) {
	wanted := flowOf(Request{Protocol: service.TCP, To: target})
	serving := v.table.Serving(wanted)
	if len(serving) == 0 {
		return t.findByName(v, target, wanted)
	}
	if target.Name != "" {
		if v.table.Owns(target.Name) == route.Wildcard && t.config.Mode.OpensPorts() {
			return nil, wanted, unlistened(target, v.unserved[serving[0].Name])
		}
		addr, err := t.config.Book.Assign(target.Name)
		if err != nil {
			return nil, wanted, fault.New(fault.LimitReached, "%s: %w", target.Name, err).WithCheck("--pool")
		}
		target.Addr = addr
	}
	for _, protocol := range []service.Protocol{service.TCP, service.UDP} {
		dst := netip.AddrPortFrom(target.Addr, cmp.Or(target.Port, lowestPort(serving, protocol)))
		candidate := service.Flow{Protocol: protocol, Name: target.Name, Src: sourceFor(dst), Dst: dst}
		if svc := v.table.Match(candidate); svc != nil {
			return svc, candidate, t.captures(v, svc, candidate)
		}
		if protocol == service.TCP {
			wanted = candidate
		}
	}
	_, err := t.explain(v, wanted)
	return nil, wanted, err
}

func (t *Tunnel) findByName(v *view, target route.Target, wanted service.Flow) (*service.Service, service.Flow, error) {
	i := slices.IndexFunc(v.services, func(svc *service.Service) bool { return svc.Name == target.Text })
	if i >= 0 {
		svc := v.services[i]
		for _, l := range v.listeners {
			if l.Pinned == svc.Key {
				return svc, service.Flow{Protocol: l.Protocol, Src: sourceFor(l.Addr), Dst: l.Addr}, v.listenErrs[l]
			}
		}
		if first, ok := route.FirstTarget(svc); ok && t.config.Mode.Intercepts() {
			first.Port = target.Port
			return t.findCaptured(v, first)
		}
		if len(svc.Hosts) > 0 {
			return svc, wanted, nil
		}
	}
	_, err := t.explain(v, wanted)
	return nil, wanted, err
}

func lowestPort(services []*service.Service, protocol service.Protocol) (lowest uint16) {
	for _, svc := range services {
		if ports := svc.Intercept.Ports(protocol); len(ports) > 0 && (lowest == 0 || ports[0].Low < lowest) {
			lowest = max(ports[0].Low, 1)
		}
	}
	return lowest
}

// sourceFor is the address from which an application here would connect to dst. Asking sends no packet.
func sourceFor(dst netip.AddrPort) netip.AddrPort {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(dst))
	if err != nil {
		return netip.AddrPort{}
	}
	defer conn.Close()
	local := conn.LocalAddr().(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
}

// captures checks that a flow which svc intercepts would reach the sidecar.
func (t *Tunnel) captures(v *view, svc *service.Service, wanted service.Flow) error {
	if !t.config.Mode.OpensPorts() {
		return checkTproxyTakes(svc, wanted)
	}
	listener := route.Listener{Addr: wanted.Dst, Protocol: wanted.Protocol}
	if !slices.Contains(v.listeners, listener) {
		return unlistened(route.TargetOf(wanted), v.unserved[svc.Name])
	}
	return v.listenErrs[listener]
}

// checkTproxyTakes fails for the literal addresses that tproxy leaves alone, whatever a service says.
func checkTproxyTakes(svc *service.Service, wanted service.Flow) error {
	var why string
	switch addr := wanted.Dst.Addr(); {
	case wanted.Name != "":
		return nil
	case addr.IsLoopback() || onAnInterface(addr):
		why = "it is the pod's own address"
	case !addr.IsGlobalUnicast() && (addr.Is6() || !addr.IsLinkLocalUnicast()):
		why = "it is a multicast, broadcast or link-local IPv6 address"
	case addr.Is6() && !onAnInterface(netip.IPv6Loopback()):
		why = "the pod has no IPv6"
	default:
		return nil
	}
	return fault.New(fault.NoIntercept, "service %s intercepts %s, which is never captured: %s", svc.Name, wanted.Dst.Addr(), why).
		WithCheck("give the service a name or another address")
}

func unlistened(target route.Target, why []string) error {
	return fault.New(fault.NoIntercept, "--capture=listen cannot serve %s: %s", target, strings.Join(why, "; ")).WithCheck("use --capture=tproxy")
}
