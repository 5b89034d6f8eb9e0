package capture

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// loanProtocol tells our routes in the local table from everyone else's. No routing daemon uses this number.
	loanProtocol = 249
	// loanGrace keeps an address after its last flow, for the data that the kernel may still be delivering.
	loanGrace = 10 * time.Minute
)

// sourceAddrs are the foreign addresses that count as local here, so that replies to them reach our sockets.
type sourceAddrs struct {
	mu    sync.Mutex
	users map[netip.Addr]int
}

func loanRoute(addr netip.Addr) *netlink.Route {
	return &netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Protocol: loanProtocol,
		LinkIndex: loopbackIndex, Dst: ipNet(netip.PrefixFrom(addr, addr.BitLen())),
	}
}

func (l *sourceAddrs) add(addr netip.Addr) (release func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users[addr] == 0 {
		if routes, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{Mark: Mark}); err == nil && routes[0].Type == unix.RTN_LOCAL {
			return func() {}, nil
		}
		if err := netlink.RouteReplace(loanRoute(addr)); err != nil {
			return nil, fmt.Errorf("%s is not local, and borrowing it needs NET_ADMIN: %w", addr, err)
		}
	}
	if l.users == nil {
		l.users = map[netip.Addr]int{}
	}
	l.users[addr]++
	return func() { time.AfterFunc(loanGrace, func() { l.giveBack(addr) }) }, nil
}

func (l *sourceAddrs) giveBack(addr netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users[addr] > 1 {
		l.users[addr]--
	} else if l.users[addr] == 1 {
		delete(l.users, addr)
		_ = netlink.RouteDel(loanRoute(addr)) // it fails if someone else has done it
	}
}

func (l *sourceAddrs) close() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for addr := range l.users {
		err = errors.Join(err, netlink.RouteDel(loanRoute(addr)))
	}
	clear(l.users)
	return err
}

// clearSourceAddrs gives back what a run that crashed had borrowed.
func (r *routing) clearSourceAddrs() error {
	routes, err := dump(func() ([]netlink.Route, error) {
		return r.handle.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_LOCAL, Protocol: loanProtocol}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
	})
	for _, route := range routes {
		err = errors.Join(err, r.handle.RouteDel(&route))
	}
	return err
}
