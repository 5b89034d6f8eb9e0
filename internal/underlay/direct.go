package underlay

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"

	"github.com/miekg/dns"
)

// ResolveAll looks host up as an application in this pod would, and returns its IPv4 and then its IPv6 addresses.
func (d *Dialer) ResolveAll(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	found, err := d.resolve(ctx, lookup{host: host, ndots: math.MaxInt})
	if err != nil {
		return nil, fmt.Errorf("cannot resolve %s: %w", host, err)
	}
	if found.group == nil {
		return found.Addrs, nil
	}
	ctx, cancel = context.WithTimeout(ctx, lateIPv6Wait)
	defer cancel()
	reply, _, err := d.exchange(ctx, found.group, addressQuery(found.name, dns.TypeAAAA))
	if err != nil {
		return found.Addrs, nil // IPv4 is enough
	}
	return append(found.Addrs, addresses(reply)...), nil
}

// DialUnmarked connects to the first of addrs that answers, on behalf of an application. The socket carries no mark,
// so the kernel's rules treat it as they would the application's own.
func (d *Dialer) DialUnmarked(ctx context.Context, addrs []netip.Addr, port uint16) (*net.TCPConn, error) {
	var unmarked Dialer // given addresses alone, it needs no resolver
	conn, failed := unmarked.connectAny(ctx, "tcp", Resolved{Addrs: addrs}, port, netip.AddrPort{})
	if failed != nil {
		return nil, failed
	}
	return conn.(*net.TCPConn), nil
}
