package capture

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// outermost returns the valid prefixes that lie inside no other, sorted.
func outermost(prefixes []netip.Prefix) (outer []netip.Prefix) {
	var masked []netip.Prefix
	for _, prefix := range prefixes {
		if prefix.IsValid() {
			masked = append(masked, prefix.Masked())
		}
	}
	slices.SortFunc(masked, netip.Prefix.Compare)
	for _, prefix := range masked {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(prefix.Addr()) {
			outer = append(outer, prefix)
		}
	}
	return outer
}

// toAddresses returns a rule for each family, which does then with a packet whose destination is in prefixes.
func toAddresses(prefixes []netip.Prefix, then ...clause) (rules []setRule) {
	elements := map[ipHeader][]nftables.SetElement{}
	for _, prefix := range outermost(prefixes) {
		header := headerOf(prefix.Addr())
		elements[header] = append(elements[header], nftables.SetElement{Key: prefix.Addr().AsSlice()})
		// An interval's end is exclusive. One that reaches the last address of all has no end.
		end := lastOf(prefix).Next()
		if end.IsValid() {
			elements[header] = append(elements[header], nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	for header, elements := range elements {
		keyType := nftables.TypeIPAddr
		if header.family == unix.NFPROTO_IPV6 {
			keyType = nftables.TypeIP6Addr
		}
		rules = append(rules, setRule{elements, keyType, func(set *nftables.Set) rule { return append(rule{destinationInSet(header, set)}, then...) }})
	}
	return rules
}

func lastOf(prefix netip.Prefix) netip.Addr {
	network := ipNet(prefix)
	for i := range network.IP {
		network.IP[i] |= ^network.Mask[i]
	}
	last, _ := netip.AddrFromSlice(network.IP)
	return last
}
