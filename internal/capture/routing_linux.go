package capture

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// The numbers stay clear of those of Istio (100, 133), Cilium (up to 2005) and Calico (1 to 250).
const (
	// divertTable takes everything for local. Diverted packets look there.
	divertTable    = 24960
	divertPriority = 2496
	// lastResortTable has a route for each captured address, since a socket that finds none fails before the
	// firewall sees a packet. It comes after the main table.
	lastResortTable    = 24961
	lastResortPriority = 42496

	// dumpAttempts is how often a listing is tried that the kernel interrupts because something changed.
	dumpAttempts = 5
)

// routing is our routing rules and tables.
type routing struct {
	handle    *netlink.Handle
	pool      netip.Prefix
	loopbacks []netip.Addr // one for each family that the namespace has
	source    netip.Addr   // of IPv4 flows on a route of last resort, which would else be their destination
}

func loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

func openRouting(pool netip.Prefix) (*routing, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open routing: %w", err)
	}
	r := &routing{handle: handle, pool: pool}
	if err := r.readAddresses(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *routing) close() { r.handle.Close() }

func dump[T any](list func() ([]T, error)) ([]T, error) {
	for attempt := 1; ; attempt++ {
		if all, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == dumpAttempts {
			return all, err
		}
	}
}

func (r *routing) readAddresses() error {
	addrs, err := dump(func() ([]netlink.Addr, error) { return r.handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	r.loopbacks, r.source = []netip.Addr{loopback4()}, loopback4()
	for _, a := range slices.Backward(addrs) {
		switch addr := prefixOf(a.IPNet).Addr(); {
		case addr == netip.IPv6Loopback():
			r.loopbacks = append(r.loopbacks, addr)
		case addr.Is4() && addr.IsGlobalUnicast():
			r.source = addr
		}
	}
	return nil
}

// install leaves in place what an earlier run has added.
func (r *routing) install() error {
	for _, loopback := range r.loopbacks {
		if err := r.addRoute(divertTable, netip.PrefixFrom(loopback, 0).Masked()); err != nil {
			return err
		}
	}
	if err := r.addRoute(lastResortTable, r.pool); err != nil {
		return err
	}
	for _, rule := range r.rules() {
		if err := r.handle.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add routing rule %d: %w", rule.Priority, err)
		}
	}
	return r.clearSourceAddrs()
}

func (r *routing) rules() (rules []*netlink.Rule) {
	add := func(loopback netip.Addr, priority, table int, mark, mask uint32) {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Table = familyOf(loopback), priority, table
		rule.IifName, rule.Mark, rule.Mask = "lo", mark, &mask
		rules = append(rules, rule)
	}
	for _, loopback := range r.loopbacks {
		add(loopback, divertPriority, divertTable, diverted, diverted)
		add(loopback, lastResortPriority, lastResortTable, 0, Mark)
	}
	return rules
}

// reach gives the literal addresses routes of last resort, in each family that has no default route.
func (r *routing) reach(rules []route.Rule) error {
	for _, loopback := range r.loopbacks {
		routes, err := r.routes(loopback)
		if err != nil {
			return err
		}
		wanted := map[netip.Prefix]bool{}
		if loopback.Is4() {
			wanted[r.pool] = true
		}
		if !slices.ContainsFunc(routes, isDefault) {
			for _, rule := range rules {
				if rule.Prefix.Addr().Is4() == loopback.Is4() {
					wanted[rule.Prefix.Masked()] = true
				}
			}
		}
		if err := r.setRoutes(lastResortTable, routes, wanted); err != nil {
			return err
		}
	}
	return nil
}

func isDefault(route netlink.Route) bool {
	return route.Table == unix.RT_TABLE_MAIN && route.Type == unix.RTN_UNICAST && prefixOf(route.Dst).Bits() <= 0
}

// routes lists every table of loopback's family.
func (r *routing) routes(loopback netip.Addr) ([]netlink.Route, error) {
	routes, err := dump(func() ([]netlink.Route, error) {
		return r.handle.RouteListFiltered(familyOf(loopback), &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	return routes, nil
}

// setRoutes takes table from what routes say of it to wanted, which it uses up.
func (r *routing) setRoutes(table int, routes []netlink.Route, wanted map[netip.Prefix]bool) error {
	for _, old := range routes {
		switch prefix := prefixOf(old.Dst); {
		case old.Table != table:
		case wanted[prefix]:
			delete(wanted, prefix)
		default:
			if err := r.handle.RouteDel(&old); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("delete route to %s: %w", prefix, err)
			}
		}
	}
	for prefix := range wanted {
		if err := r.addRoute(table, prefix); err != nil {
			return err
		}
	}
	return nil
}

func (r *routing) addRoute(table int, prefix netip.Prefix) error {
	local := netlink.Route{Table: table, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopbackIndex, Dst: ipNet(prefix)}
	if table == lastResortTable && prefix.Addr().Is4() {
		local.Src = r.source.AsSlice()
	}
	if err := r.handle.RouteReplace(&local); err != nil {
		return fmt.Errorf("add route to %s: %w", prefix, err)
	}
	return nil
}

func (r *routing) remove() (failure error) {
	for _, rule := range r.rules() {
		if err := r.handle.RuleDel(rule); err != nil && !errors.Is(err, unix.ENOENT) {
			failure = errors.Join(failure, fmt.Errorf("delete routing rule %d: %w", rule.Priority, err))
		}
	}
	for _, loopback := range r.loopbacks {
		routes, err := r.routes(loopback)
		failure = errors.Join(failure, err, r.setRoutes(divertTable, routes, nil), r.setRoutes(lastResortTable, routes, nil))
	}
	return failure
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// prefixOf returns the zero prefix for nil.
func prefixOf(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	addr, _ := netip.AddrFromSlice(network.IP)
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}
