package capture

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// shape is what the rules in one kernel set have in common. Once the prefix lengths are fixed, a rule is one
// interval of the number made of destination, source, protocol and port. So a flow costs one tree lookup for each
// shape, however many rules there are. The kernel's own sets of concatenated ranges would refuse rules that
// overlap, and take quadratic time to fill.
type shape struct {
	header                      ipHeader
	destinationBits, sourceBits int // an address with no bits is left out of the key
}

type span struct {
	head  string // of the key, up to the port
	ports service.PortRange
}

// literalRules marks the flows that rules match as captured. The rules must have passed checkRules.
func literalRules(rules []route.Rule) (setRules []setRule) {
	spans := map[shape][]span{}
	for _, r := range rules {
		sources := r.Sources
		if len(sources) == 0 {
			sources = []netip.Prefix{netip.PrefixFrom(r.Prefix.Addr(), 0)}
		}
		for _, source := range sources {
			s := shape{headerOf(r.Prefix.Addr()), r.Prefix.Bits(), source.Bits()}
			head := append(appendPrefix(appendPrefix(nil, r.Prefix), source), protocolNumber(r.Protocol), 0, 0, 0)
			spans[s] = append(spans[s], span{string(head), r.Ports})
		}
	}
	for s, all := range spans {
		setRules = append(setRules, setRule{elements: intervals(all), rule: func(set *nftables.Set) rule { return rule{s.lookup(set), jump(chainCapture)} }})
	}
	return setRules
}

func checkRules(rules []route.Rule) error {
	for _, r := range rules {
		if !validRule(r) {
			return fmt.Errorf("capture: bad rule for %s, ports %d to %d, from %v", r.Prefix, r.Ports.Low, r.Ports.High, r.Sources)
		}
	}
	return nil
}

func validRule(r route.Rule) bool {
	badSource := func(source netip.Prefix) bool {
		return !source.IsValid() || source.Addr().Is4() != r.Prefix.Addr().Is4()
	}
	return r.Prefix.IsValid() && (r.Protocol == service.TCP || r.Protocol == service.UDP) &&
		r.Ports.Low <= r.Ports.High && !slices.ContainsFunc(r.Sources, badSource)
}

func appendPrefix(key []byte, prefix netip.Prefix) []byte {
	if prefix.Bits() == 0 {
		return key
	}
	return append(key, prefix.Masked().Addr().AsSlice()...)
}

// intervals merges the spans that overlap. An interval's end is exclusive, and uses the padding after the port.
func intervals(spans []span) (elements []nftables.SetElement) {
	slices.SortFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.head, b.head), cmp.Compare(a.ports.Low, b.ports.Low))
	})
	for len(spans) > 0 {
		merged := spans[0]
		for spans = spans[1:]; len(spans) > 0 && spans[0].head == merged.head && spans[0].ports.Low <= merged.ports.High; spans = spans[1:] {
			merged.ports.High = max(merged.ports.High, spans[0].ports.High)
		}
		elements = append(elements,
			nftables.SetElement{Key: append(binary.BigEndian.AppendUint16([]byte(merged.head), merged.ports.Low), 0, 0)},
			nftables.SetElement{Key: append(binary.BigEndian.AppendUint16([]byte(merged.head), merged.ports.High), 0, 1), IntervalEnd: true},
		)
	}
	return elements
}

// lookup builds a packet's key in consecutive registers of four bytes, and matches if set has it.
func (s shape) lookup(set *nftables.Set) clause {
	match, register := familyIs(s.header), uint32(unix.NFT_REG32_00)
	address := func(offset uint32, bits int) {
		if bits > 0 {
			match = append(match, loadAddress(register, s.header, offset, bits)...)
			register += s.header.length / 4
		}
	}
	address(s.header.destination, s.destinationBits)
	address(s.header.source, s.sourceBits)
	return append(match,
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register},
		loadPort(register+1),
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: set.Name, SetID: set.ID},
	)
}
