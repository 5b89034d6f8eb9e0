package tunnel

import (
	"fmt"
	"net"
	"net/netip"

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
}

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
