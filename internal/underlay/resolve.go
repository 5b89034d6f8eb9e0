package underlay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

const (
	// preferenceWait is how long the enrollment upstream has to itself. The pod's may give another address for the same name.
	preferenceWait = time.Second
	// ednsSize fits any path without fragments.
	ednsSize = 1232
	// hopNdots spares a full name the search list's round trips, and still searches for service.namespace. It is safe
	// only where TLS verifies the peer, since pod.service.namespace could also be somebody's public name.
	hopNdots = 2
)

// ErrUnknownName is in the chain of a lookup's error when every server that was asked said that the name has no address.
var ErrUnknownName = errors.New("name unknown")

// Resolved is the result of a lookup.
type Resolved struct {
	// Addrs has at least one address. From DNS they are IPv4, or IPv6 if the name has no other.
	Addrs []netip.Addr
	// By is the upstream's address or the hosts file's path, or empty if nobody had to be asked.
	By string

	// name and group say where to ask for the IPv6 addresses that the lookup did not wait for. group is nil if there are none to ask for.
	name  string
	group *upstreams
	ttl   time.Duration // 0 unless DNS answered
}

// lookup is one name and the way to resolve it.
type lookup struct {
	host                         string
	everywhere, preferEnrollment bool
	// backend is set for a hosted backend, whose name may be asked over the overlay. A hop's never is.
	backend bool
	ndots   int
}

// Resolve looks host up afresh, as DialTLS would: in the hosts file, then in DNS with the search list. everywhere
// asks the pod's and the enrollment upstream at once, and takes the first address. DNS errors are fault.DNSUpstream.
func (d *Dialer) Resolve(ctx context.Context, host string, everywhere bool) (Resolved, error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	return d.resolve(ctx, lookup{host: host, everywhere: everywhere, ndots: hopNdots})
}

func (d *Dialer) resolve(ctx context.Context, l lookup) (Resolved, error) {
	if addr, err := netip.ParseAddr(strings.Trim(l.host, "[]")); err == nil {
		return Resolved{Addrs: []netip.Addr{addr.Unmap()}}, nil
	}
	if !isName(l.host) {
		return Resolved{}, fault.New(fault.DNSUpstream, "%w: %.80q is not a host name", ErrUnknownName, l.host)
	}
	if strings.EqualFold(dns.Fqdn(l.host), "localhost.") {
		return loopbacks(), nil
	}
	addrs, err := readHosts(d.config.HostsFile, l.host)
	if err != nil || len(addrs) > 0 {
		return Resolved{Addrs: addrs, By: d.config.HostsFile}, err
	}

	groups, stagger := d.groupsFor(l)
	if len(groups) == 0 {
		return Resolved{}, d.noUpstream()
	}
	names := d.resolvConf.candidates(l.host, l.ndots)
	found, winner, failures := race[Resolved]{attempts: len(groups), stagger: stagger, try: func(ctx context.Context, i int) (Resolved, error) {
		return d.search(ctx, groups[i], names)
	}}.run(ctx)
	if winner < 0 {
		return Resolved{}, lookupFault(failures)
	}
	return found, nil
}

func loopbacks() Resolved {
	return Resolved{Addrs: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}}
}

// groupsFor returns whom to ask, and the head start that each has over the next.
func (d *Dialer) groupsFor(l lookup) ([]*upstreams, time.Duration) {
	switch {
	case len(d.pod.list) == 0:
		return nil, 0
	case len(d.enrollment.list) == 0 || d.pod.sameServers(d.enrollment):
	case l.everywhere:
		return []*upstreams{d.enrollment, d.pod}, 0
	case l.preferEnrollment || d.config.PreferEnrollment:
		return []*upstreams{d.enrollment, d.pod}, preferenceWait
	}
	switch {
	case l.backend:
		return []*upstreams{d.applicationUpstreams()}, 0
	case len(d.fallback.list) > 0:
		return []*upstreams{d.pod, d.fallback}, preferenceWait
	}
	return []*upstreams{d.pod}, 0
}

// candidates returns the full names to try for host, in order. ndots can only lower the file's own value.
func (c ResolvConf) candidates(host string, ndots int) []string {
	if dns.IsFqdn(host) {
		return []string{host}
	}
	var names []string
	first := strings.Count(host, ".") >= min(ndots, c.Ndots)
	for _, domain := range c.Search {
		first = first || dns.IsSubDomain(domain+".", host+".")
		if name := host + "." + domain + "."; isName(name) {
			names = append(names, name)
		}
	}
	if first {
		return slices.Insert(names, 0, host+".")
	}
	return append(names, host+".")
}

// search tries each name with one group. It asks for IPv6 only where a name exists without IPv4.
func (d *Dialer) search(ctx context.Context, group *upstreams, names []string) (Resolved, error) {
	var failure error
	for _, name := range names {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			reply, by, err := d.exchange(ctx, group, addressQuery(name, qtype))
			if err != nil {
				return Resolved{}, err
			}
			if found := (Resolved{Addrs: addresses(reply), By: by.Addr.String(), ttl: lowestTTL(reply)}); len(found.Addrs) > 0 {
				if qtype == dns.TypeA {
					found.name, found.group = name, group
				}
				return found, nil
			}
			if failure == nil {
				failure = noAddress(reply, by)
			}
			if reply.Rcode != dns.RcodeSuccess {
				break
			}
		}
	}
	return Resolved{}, failure
}

func noAddress(reply *dns.Msg, by Upstream) error {
	switch {
	case !conclusive(reply):
		return upstreamFault([]Upstream{by}, fmt.Errorf("%s %w", by, declined{reply}))
	case reply.Truncated:
		return upstreamFault([]Upstream{by}, fmt.Errorf("%s truncated its answer and gave none on tcp", by))
	}
	return fault.New(fault.DNSUpstream, "%w to %s (%s)", ErrUnknownName, by, by.Setting)
}

// lookupFault tells what each group said. A group that failed might have known the name, so it takes the blame.
func lookupFault(failures []error) *fault.Error {
	blamed := slices.IndexFunc(failures, func(err error) bool { return !errors.Is(err, ErrUnknownName) })
	found := fault.From(failures[max(blamed, 0)])
	for i, failure := range failures {
		if i != max(blamed, 0) {
			found.Message += "; " + failure.Error()
		}
	}
	return found
}

func addressQuery(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(name, qtype).SetEdns0(ednsSize, false)
}

// addresses takes every address in the answer, which a recursive server has already followed through any CNAME.
func addresses(reply *dns.Msg) []netip.Addr {
	var addrs []netip.Addr
	for _, record := range reply.Answer {
		var addr netip.Addr
		switch record := record.(type) {
		case *dns.A:
			addr, _ = netip.AddrFromSlice(record.A)
		case *dns.AAAA:
			addr, _ = netip.AddrFromSlice(record.AAAA)
		}
		if addr.IsValid() {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

func lowestTTL(reply *dns.Msg) time.Duration {
	lowest := uint32(math.MaxInt32)
	for _, record := range reply.Answer {
		lowest = min(lowest, record.Header().Ttl)
	}
	return time.Duration(lowest) * time.Second
}
