package route

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// maxConflicts keeps thousands of copies of one config from flooding the log and the status.
const maxConflicts = 100

// Conflict is a pair of services that match some flows equally closely, so that only their names decide.
type Conflict struct {
	Winner, Loser string
	// Address, Protocol and Ports give one place where they conflict.
	Address  string
	Protocol service.Protocol
	Ports    service.PortRange
}

func (c Conflict) String() string {
	return fmt.Sprintf("services %s and %s both intercept %s %s %s; the first wins by name",
		service.Quote(c.Winner), service.Quote(c.Loser), c.Address, c.Protocol, c.Ports)
}

// Conflicts returns up to 100 conflicts, in an order that depends only on the services. A pair is listed once, and of n
// services with the same config, n-1 pairs are. A conflict counts even where a closer match hides it.
func (t *Table) Conflicts() []Conflict {
	var conflicts []Conflict
	visited, listed := map[*group]bool{}, map[[2]rank]bool{}
	for address, g := range t.addresses() {
		if len(g.members) < 2 || visited[g] {
			continue
		}
		visited[g] = true
		for a, b := range g.conflicts(t.services) {
			pair := [2]rank{min(a.rank, b.rank), max(a.rank, b.rank)}
			if listed[pair] {
				continue
			}
			listed[pair] = true
			ports := service.PortRange{Low: max(a.ports.Low, b.ports.Low), High: min(a.ports.High, b.ports.High)}
			conflicts = append(conflicts, Conflict{t.services[pair[0]].Name, t.services[pair[1]].Name, address, a.protocol, ports})
			if len(conflicts) == maxConflicts {
				return conflicts
			}
		}
	}
	return conflicts
}

// addresses yields each address, as a config writes it, with its group.
func (t *Table) addresses() iter.Seq2[string, *group] {
	return func(yield func(string, *group) bool) {
		for _, name := range t.Names() {
			if !yield(name, t.names[name]) {
				return
			}
		}
		for _, suffix := range slices.Sorted(maps.Keys(t.wildcards)) {
			if !yield("*"+suffix, t.wildcards[suffix]) {
				return
			}
		}
		for _, prefix := range slices.SortedFunc(maps.Keys(t.prefixes), netip.Prefix.Compare) {
			if !yield(service.PrefixText(prefix), t.prefixes[prefix]) {
				return
			}
		}
	}
}

// conflicts pairs each offer with an equally wide one that overlaps it, in its own lane or in one with wider sources.
func (g *group) conflicts(services []*service.Service) iter.Seq2[span, span] {
	return func(yield func(span, span) bool) {
		all := offers(g.members, services)
		slices.SortFunc(all, func(a, b span) int {
			return cmp.Or(a.compare(b.lane), cmp.Compare(a.width, b.width), a.ports.Compare(b.ports), cmp.Compare(a.rank, b.rank))
		})
		for _, offer := range all {
			sources := slices.AppendSeq([]netip.Prefix{{}}, g.lengths.around(offer.source.Addr()))
			for _, source := range sources {
				if source.Bits() > offer.source.Bits() {
					continue
				}
				if other, ok := findOverlap(all, lane{source, offer.protocol}, offer); ok && !yield(offer, other) {
					return
				}
			}
		}
	}
}

// findOverlap finds in lane l the first offer of another service that is as wide as offer and overlaps it.
// The offers are sorted by lane, width and port.
func findOverlap(all []span, l lane, offer span) (span, bool) {
	first, _ := slices.BinarySearchFunc(all, offer, func(s, offer span) int {
		return cmp.Or(s.compare(l), cmp.Compare(s.width, offer.width), cmp.Compare(s.ports.High, offer.ports.Low))
	})
	for _, s := range all[first:] {
		if s.lane != l || s.width != offer.width || s.ports.Low > offer.ports.High {
			break
		}
		if s.rank != offer.rank {
			return s, true
		}
	}
	return span{}, false
}
