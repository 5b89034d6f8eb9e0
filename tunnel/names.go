package tunnel

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/internal/addrbook"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// NameConfig says how the tunnel answers for names.
type NameConfig struct{}

// nameState is what lookups share.
type nameState struct{}

// Settled is closed once Lookup has an answer for every name.
func (t *Tunnel) Settled() <-chan struct{} { return t.settled }

// Lookup decides on a DNS name, as dnsproxy.Config.Lookup.
func (t *Tunnel) Lookup(name string, wantAddress bool) (netip.Addr, dnsproxy.Verdict) {
	v := t.view.Load()
	switch claim := v.table.Owns(name); {
	case !t.config.Mode.Intercepts():
		return netip.Addr{}, dnsproxy.Forward
	case claim == route.Wildcard && t.config.Mode == Listen: // it cannot be served, and must not go around the overlay
		return netip.Addr{}, dnsproxy.Absent
	case claim != route.Unclaimed && !wantAddress:
		return netip.Addr{}, dnsproxy.Own
	case claim != route.Unclaimed:
		return t.assign(name)
	}
	if !v.complete {
		// A connection to a remembered address is held by the rules; an ordinary listener is not open yet.
		addr, remembered := t.config.Book.Addr(name)
		if remembered && t.config.Mode == Transparent {
			return addr, dnsproxy.Own
		}
		if remembered || !under(name, "cluster.local") {
			t.Refresh()
			return netip.Addr{}, dnsproxy.Pending
		}
	}
	if under(name, "ziti") {
		t.Refresh()
		return netip.Addr{}, dnsproxy.Absent
	}
	return netip.Addr{}, dnsproxy.Forward
}

func (t *Tunnel) assign(name string) (netip.Addr, dnsproxy.Verdict) {
	addr, err := t.config.Book.Assign(name)
	switch {
	case err == nil:
		return addr, dnsproxy.Own
	case errors.Is(err, addrbook.ErrFull):
		t.Limited(limitNames)
	}
	return netip.Addr{}, dnsproxy.Fail
}

func under(name, domain string) bool {
	rest, ok := strings.CutSuffix(name, domain)
	return ok && (rest == "" || strings.HasSuffix(rest, "."))
}
