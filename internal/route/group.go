package route

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// rank is a service's index in Table.services. The lower one wins a conflict.
type rank int32

// group chooses among the services that share an address.
type group struct {
	members []rank
	// spans is sorted by lane, then port. The spans of a lane do not overlap.
	spans   []span
	lengths prefixLengths
}

// lane is the flows of one protocol from one source prefix. The zero prefix stands for any source.
type lane struct {
	source   netip.Prefix
	protocol service.Protocol
}

func (l lane) compare(other lane) int {
	if l == other {
		return 0
	}
	// Prefix.Compare would mask both sources again, at each step of each search.
	return cmp.Or(cmp.Compare(l.protocol, other.protocol), l.source.Addr().Compare(other.source.Addr()),
		cmp.Compare(l.source.Bits(), other.source.Bits()))
}

// span is a service's offer to carry some ports of a lane.
type span struct {
	lane
	ports service.PortRange
	// width is the length of the configured range, of which ports may be only a part.
	width int32
	rank  rank
}

func (s *span) beats(other *span) bool {
	return other == nil || s.width < other.width || s.width == other.width && s.rank < other.rank
}

func newGroup(members []rank, services []*service.Service) *group {
	g := &group{members: members}
	rest := offers(members, services)
	slices.SortFunc(rest, func(a, b span) int {
		return cmp.Or(a.compare(b.lane), cmp.Compare(a.width, b.width), cmp.Compare(a.rank, b.rank))
	})
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && rest[n].lane == rest[0].lane {
			n++
		}
		if source := rest[0].source; source.IsValid() {
			g.lengths.add(source)
		}
		g.spans, rest = appendWinners(g.spans, rest[:n]), rest[n:]
	}
	return g
}

// offers returns a span for each protocol, source and port range of each member.
func offers(members []rank, services []*service.Service) []span {
	var spans []span
	for _, r := range members {
		intercept := services[r].Intercept
		sources := intercept.Sources
		if len(sources) == 0 {
			sources = []netip.Prefix{{}}
		}
		for _, protocol := range intercept.Protocols {
			for _, source := range sources {
				for _, ports := range intercept.PortRanges {
					spans = append(spans, span{lane{source, protocol}, ports, int32(ports.Len()), r})
				}
			}
		}
	}
	return spans
}

// appendWinners cuts the ports of one lane at every end of an offer, and gives each cell to the first offer that
// covers it. The offers come best first. Cells that are taken are skipped, so nested ranges cost no more than others.
func appendWinners(spans, offers []span) []span {
	if len(offers) == 1 {
		return append(spans, offers[0])
	}
	cuts := make([]int, 0, 2*len(offers))
	for _, offer := range offers {
		cuts = append(cuts, int(offer.ports.Low), int(offer.ports.High)+1)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	// Cell i runs from cuts[i] to just before cuts[i+1].
	winners, free := make([]*span, len(cuts)), newFreeCells(len(cuts))
	for i, offer := range offers {
		first, _ := slices.BinarySearch(cuts, int(offer.ports.Low))
		for cell := free.from(first); cuts[cell] <= int(offer.ports.High); cell = free.from(cell) {
			winners[cell] = &offers[i]
			free.take(cell)
		}
	}
	for cell, winner := range winners {
		if winner != nil {
			won := *winner
			won.ports = service.PortRange{Low: uint16(cuts[cell]), High: uint16(cuts[cell+1] - 1)}
			spans = append(spans, won)
		}
	}
	return spans
}

// freeCells is a disjoint-set forest in which each cell leads to the first free one at or after it.
// The last cell is never taken.
type freeCells []int

func newFreeCells(n int) freeCells {
	f := make(freeCells, n)
	for i := range f {
		f[i] = i
	}
	return f
}

func (f freeCells) take(cell int) { f[cell] = cell + 1 }

func (f freeCells) from(cell int) int {
	for f[cell] != cell {
		f[cell] = f[f[cell]]
		cell = f[cell]
	}
	return cell
}

func (g *group) match(flow service.Flow) (rank, bool) {
	best := g.find(lane{protocol: flow.Protocol}, flow.Dst.Port())
	for source := range g.lengths.around(flow.Src.Addr()) {
		if s := g.find(lane{source, flow.Protocol}, flow.Dst.Port()); s != nil && s.beats(best) {
			best = s
		}
	}
	if best == nil {
		return 0, false
	}
	return best.rank, true
}

func (g *group) find(l lane, port uint16) *span {
	i, _ := slices.BinarySearchFunc(g.spans, port, func(s span, port uint16) int {
		return cmp.Or(s.compare(l), cmp.Compare(s.ports.High, port))
	})
	if i < len(g.spans) && g.spans[i].lane == l && g.spans[i].ports.Contains(port) {
		return &g.spans[i]
	}
	return nil
}
