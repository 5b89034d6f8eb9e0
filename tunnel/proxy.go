package tunnel

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// proxiesOf returns the local ports that lead straight to svc.
func (t *Tunnel) proxiesOf(svc *service.Service) []service.Proxy {
	switch {
	case !svc.CanDial || !t.config.Mode.Dials():
		return nil
	case svc.Proxy != nil:
		return []service.Proxy{*svc.Proxy}
	}
	return t.config.Proxies[svc.Name]
}

// addProxies gives v the listeners of proxy.v1 and of Config.Proxies.
func (t *Tunnel) addProxies(v *view) {
	for _, svc := range v.services {
		for _, proxy := range t.proxiesOf(svc) {
			addr, err := t.proxyAddr(proxy.Binding)
			if err != nil {
				v.unserved[svc.Name] = append(v.unserved[svc.Name], "proxy.v1 binding: "+err.Error())
				continue
			}
			for _, protocol := range proxy.Protocols {
				v.listeners = append(v.listeners, route.Listener{Addr: netip.AddrPortFrom(addr, proxy.Port), Protocol: protocol, Pinned: svc.Key})
			}
		}
	}
	for _, named := range t.namedProxies(v) {
		if named.to.service != nil {
			v.listeners = append(v.listeners, named.listener)
		}
	}
}

// namedProxies matches the entries of Config.Proxies that name no service. Each leads to the port with the listener's
// own number if that is intercepted, and else to the lowest one.
func (t *Tunnel) namedProxies(v *view) (all []fixedPort) {
	for _, name := range slices.Sorted(maps.Keys(t.config.Proxies)) {
		if v.dialable(name) != nil {
			continue
		}
		target, err := route.ParseTarget(name)
		if err != nil { // it can only be the name of a service that is missing
			target = route.Target{Text: name, Name: name}
		}
		for _, proxy := range t.config.Proxies[name] {
			addr, _ := t.proxyAddr(proxy.Binding) // the command line takes only addresses
			for _, protocol := range proxy.Protocols {
				named := fixedPort{target: target, listener: route.Listener{Addr: netip.AddrPortFrom(addr, proxy.Port), Protocol: protocol}}
				for _, port := range []uint16{proxy.Port, 0} {
					r := Request{Protocol: protocol, Src: localClient(), To: target}
					r.To.Port = cmp.Or(target.Port, port)
					named.to = t.matchIntercept(v, r)
					if named.to.service != nil {
						named.listener.Pinned = named.to.service.Key
						break
					}
				}
				all = append(all, named)
			}
		}
	}
	return all
}

// localClient stands for an application on this machine.
func localClient() netip.AddrPort { return netip.AddrPortFrom(loopback(), 0) }

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// proxyAddr reads a binding: an address, or an interface, of which an IPv4 address is preferred.
func (t *Tunnel) proxyAddr(binding string) (netip.Addr, error) {
	if binding == "" {
		return t.config.Mode.defaultProxyAddr(), nil
	}
	addr, err := netip.ParseAddr(binding)
	if err == nil {
		return addr, nil
	}
	device, err := net.InterfaceByName(binding)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%s is neither an IP address nor an interface", service.Quote(binding))
	}
	addrs, _ := device.Addrs()
	var best netip.Addr
	for _, a := range addrs {
		prefix, err := netip.ParsePrefix(a.String())
		if err == nil && !prefix.Addr().IsLinkLocalUnicast() && !best.Is4() {
			best = prefix.Addr()
		}
	}
	if !best.IsValid() {
		return best, fmt.Errorf("interface %s has no address", service.Quote(binding))
	}
	return best, nil
}
