package tunnel

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/internal/addrbook"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// NameConfig says how the tunnel answers for names.
type NameConfig struct {
	// Zones are domains that only the overlay answers, in lower case with no final dot.
	Zones []string
}

// nameState is what lookups share.
type nameState struct {
	viewWaiters viewWaiters
}

// keepAddresses gives each exact name of table an address that no service intercepts as a literal one.
func (t *Tunnel) keepAddresses(table *route.Table) {
	t.config.Book.Reserve(table.Prefixes())
	if err := t.config.Book.Keep(table.Names()); err != nil {
		t.log.Error("some names have no address; widen --pool", "cause", err)
	}
}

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
	if t.InZone(name) || under(name, "ziti") {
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

// InZone reports whether only the overlay may answer for name, which is in lower case with no final dot.
func (t *Tunnel) InZone(name string) bool { return underAny(name, t.config.Names.Zones) }

func underAny(name string, domains []string) bool {
	return slices.ContainsFunc(domains, func(domain string) bool { return under(name, domain) })
}

// under reports whether name is domain, or lies below it.
func under(name, domain string) bool {
	rest, ok := strings.CutSuffix(name, domain)
	return ok && (rest == "" || strings.HasSuffix(rest, "."))
}
