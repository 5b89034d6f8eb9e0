package tunnel

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// Request is a flow that an application asks for by naming its destination, as it does through a proxy.
type Request struct {
	Protocol service.Protocol
	Src      netip.AddrPort
	// To has port 0 for the lowest port that is intercepted.
	To route.Target

	// The rest says what to try, in this order, when no service intercepts To.

	// ByServiceName takes To's host as the name of a service.
	ByServiceName bool
	// Resolve looks the name up in DNS, since a service may intercept one of its addresses.
	Resolve bool
	// Direct connects over TCP without the overlay. It needs Resolve.
	Direct bool
	// Remote says that the application is on another machine, so that Direct must not lead it into this one.
	Remote bool
}

// destination is where a flow goes: to a service, or direct to one of addrs.
// With an error, service is the one to blame, or nil.
type destination struct {
	service *service.Service
	flow    service.Flow
	direct  bool
	addrs   []netip.Addr
}

// Open finds the service for a request and dials it. A request that comes before the first list of services waits for
// that list. ctx bounds the dial, and not the life of the flow.
func (t *Tunnel) Open(ctx context.Context, r Request) (*Flow, error) {
	began := time.Now()
	to, err := t.locate(ctx, r)
	entry := &flowEntry{service: to.service, direct: to.direct, protocol: r.Protocol, from: r.Src.String(), to: r.To.String()}
	if err != nil {
		t.dialed(entry, err)
		return nil, err
	}
	return t.dial(ctx, entry, to, began)
}

func (t *Tunnel) locate(ctx context.Context, r Request) (destination, error) {
	v := t.view.Load()
	r.To = t.nameBehind(r.To)
	to := t.match(v, r)
	if to.service != nil {
		return to, nil
	}
	if !v.complete {
		t.Refresh()
		v = t.awaitView(ctx, v)
	} else if !t.outside.has(r.To) {
		t.AwaitServices(ctx)
		v = t.view.Load()
	}
	to = t.match(v, r)
	if to.service != nil {
		return to, nil
	}
	if !v.complete || !r.Resolve || t.overlayOnly(v, r.To) {
		svc, err := t.explain(v, to.flow)
		return destination{service: svc}, err
	}
	to, err := t.resolve(ctx, v, r)
	if err == nil {
		t.outside.add(r.To)
	}
	return to, err
}

// nameBehind returns the name that an address from the pool stands for. A SOCKS client may have looked it up in our DNS.
func (t *Tunnel) nameBehind(target route.Target) route.Target {
	if !t.inPool(target.Addr) {
		return target
	}
	name, known := t.config.Book.Name(target.Addr)
	if !known {
		return target
	}
	return route.Target{Text: name, Name: name, Port: target.Port}
}

// inPool reports whether addr can only stand for a name.
func (t *Tunnel) inPool(addr netip.Addr) bool {
	return t.config.Mode.Intercepts() && t.config.Pool.Contains(addr) && !t.config.Book.Reserved(addr)
}

// overlayOnly reports whether target is ours even though no service takes this flow, so that it must not go direct.
func (t *Tunnel) overlayOnly(v *view, target route.Target) bool {
	if target.Name == "" {
		return t.inPool(target.Addr)
	}
	return v.table.Owns(target.Name) != route.Unclaimed || t.InZone(target.Name)
}

// match finds the service for a request in v alone. Without one, the result still describes the flow.
func (t *Tunnel) match(v *view, r Request) destination {
	to := t.matchIntercept(v, r)
	if to.service != nil || !r.ByServiceName || len(v.table.Serving(to.flow)) > 0 {
		return to
	}
	svc := v.dialable(r.To.Text)
	if svc == nil {
		return to
	}
	if svc.Intercept == nil {
		return destination{service: svc, flow: service.Flow{Protocol: r.Protocol, Src: r.Src, Dst: to.flow.Dst}}
	}
	// A host that forwards the destination needs one that the service intercepts.
	first, _ := route.FirstTarget(svc)
	first.Port = cmp.Or(r.To.Port, lowestPort([]*service.Service{svc}, r.Protocol))
	r.To = first
	return destination{service: svc, flow: t.withAddress(flowOf(r))}
}

func (t *Tunnel) matchIntercept(v *view, r Request) destination {
	wanted := flowOf(r)
	serving := v.table.Serving(wanted)
	if len(serving) == 0 || t.inPool(r.To.Addr) {
		return destination{flow: wanted}
	}
	r.To.Port = cmp.Or(r.To.Port, lowestPort(serving, r.Protocol))
	wanted = t.withAddress(flowOf(r))
	svc := v.table.Match(wanted)
	if svc == nil && r.Src.Addr().IsLoopback() {
		// allowedSourceAddresses speak of the address that the application would have had without a proxy.
		wanted.Src = netip.AddrPortFrom(sourceFor(wanted.Dst).Addr(), r.Src.Port())
		svc = v.table.Match(wanted)
	}
	return destination{service: svc, flow: wanted}
}

func flowOf(r Request) service.Flow {
	return service.Flow{Protocol: r.Protocol, Src: r.Src, Name: r.To.Name, Dst: netip.AddrPortFrom(r.To.Addr, r.To.Port)}
}

// withAddress gives a flow to a name the address that a captured one would have, for dst_ip. If the pool has none
// left, the host still gets the name.
func (t *Tunnel) withAddress(wanted service.Flow) service.Flow {
	if wanted.Name != "" {
		addr, _ := t.config.Book.Assign(wanted.Name)
		wanted.Dst = netip.AddrPortFrom(addr, wanted.Dst.Port())
	}
	return wanted
}

// dialable returns the service with that name which may be dialed, or nil.
func (v *view) dialable(name string) *service.Service {
	i, _ := slices.BinarySearchFunc(v.services, name, func(svc *service.Service, name string) int { return cmp.Compare(svc.Name, name) })
	for ; i < len(v.services) && v.services[i].Name == name; i++ {
		if v.services[i].CanDial {
			return v.services[i]
		}
	}
	return nil
}

// resolve decides on a host that no service names: one of its addresses is intercepted, or it goes direct, or it is refused.
func (t *Tunnel) resolve(ctx context.Context, v *view, r Request) (destination, error) {
	addrs, err := []netip.Addr{r.To.Addr}, error(nil)
	if r.To.Name != "" {
		addrs, err = t.config.Underlay.ResolveAll(ctx, r.To.Text)
	}
	for _, addr := range addrs {
		literal := r
		literal.To = t.nameBehind(route.Target{Addr: addr, Port: r.To.Port})
		to := t.matchIntercept(v, literal)
		if to.service != nil {
			return to, nil
		}
	}
	switch {
	case r.Direct && err != nil:
		return destination{direct: true}, err
	case r.Direct:
		return directTo(addrs, r)
	case r.ByServiceName:
		svc, err := t.explain(v, flowOf(r))
		return destination{service: svc}, err
	}
	return destination{}, fault.New(fault.NoIntercept, "no service intercepts %s, and the proxy refuses all else", r.To).
		WithCheck("the name and port, which `ziti-sidecar services` lists; or set --proxy-unmatched=direct")
}
