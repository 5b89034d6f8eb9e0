package addrbook

import (
	"net/netip"
	"slices"
)

// Reserve declares the literal addresses now intercepted, in place of those of the last call. No name gets an
// address in a prefix that lies inside the pool. A prefix that covers the whole pool, such as 0.0.0.0/0, reserves
// nothing. A name that already has a reserved address loses it, and gets another at its next Keep or Assign.
func (b *Book) Reserve(prefixes []netip.Prefix) {
	reserved := outermostInside(b.pool, prefixes)
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Equal(reserved, b.reserved) {
		return
	}
	b.reserved = reserved
	var moved []string
	for addr, e := range b.byAddr {
		if b.reservedPrefix(addr).IsValid() {
			b.forget(e)
			moved = append(moved, e.name)
		}
	}
	if len(moved) > 0 {
		b.log.Warn("names change their addresses, which a service now intercepts", "names", len(moved), "first", slices.Min(moved),
			"check", "choose a --pool that no service intercepts")
	}
}

// Reserved reports whether addr is in the pool and belongs to a literal intercept.
func (b *Book) Reserved(addr netip.Addr) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reservedPrefix(addr.Unmap()).IsValid()
}

// outermostInside returns the prefixes that are smaller than pool and inside it, sorted, without those inside another.
func outermostInside(pool netip.Prefix, prefixes []netip.Prefix) []netip.Prefix {
	var inside []netip.Prefix
	for _, prefix := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		nested := len(inside) > 0 && inside[len(inside)-1].Contains(prefix.Addr())
		if prefix.Bits() > pool.Bits() && pool.Contains(prefix.Addr()) && !nested {
			inside = append(inside, prefix.Masked())
		}
	}
	return inside
}

// reservedPrefix returns the reserved prefix that contains addr, or the zero prefix.
func (b *Book) reservedPrefix(addr netip.Addr) netip.Prefix {
	i, found := slices.BinarySearchFunc(b.reserved, addr, func(prefix netip.Prefix, addr netip.Addr) int {
		if prefix.Contains(addr) {
			return 0
		}
		return prefix.Addr().Compare(addr)
	})
	if !found {
		return netip.Prefix{}
	}
	return b.reserved[i]
}
