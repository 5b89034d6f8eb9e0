//go:build linux

package cluster

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Offsets in the IPv4, IPv6 and transport headers.
const (
	sourceOffset          = 12
	destinationOffset     = 16
	destinationOffsetIPv6 = 24
	portOffset            = 2
)

// clause is part of a rule.
type clause []expr.Any

func refusedCounter() *nftables.CounterObj {
	return &nftables.CounterObj{Table: &nftables.Table{Name: "egress", Family: nftables.TableFamilyINet}, Name: "advertised_port"}
}

// RefusedAdvertisedDials counts the connections to a controller's advertised port that the egress policy has refused,
// at whatever address. Those that met a fault are not counted.
func (c *Cluster) RefusedAdvertisedDials() (int, error) {
	found, err := new(nftables.Conn).GetObject(refusedCounter())
	if err != nil {
		return 0, fmt.Errorf("read the policy's counter: %w", err)
	}
	counter, ok := found.(*nftables.CounterObj)
	if !ok {
		return 0, fmt.Errorf("the policy's counter is a %T", found)
	}
	return int(counter.Packets), nil
}

// applyPolicy replaces the egress policy in one transaction. It needs mu.
func (c *Cluster) applyPolicy() error {
	conn, counter := new(nftables.Conn), refusedCounter()
	table := conn.AddTable(counter.Table)
	conn.AddObj(counter)
	chain := conn.AddChain(&nftables.Chain{
		Name: "pods", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	// A rule for each pod would overflow the netlink socket in a large cluster.
	enrolling := &nftables.Set{Table: table, Name: "enrolling", KeyType: nftables.TypeIPAddr}
	if err := conn.AddSet(enrolling, nil); err != nil {
		return fmt.Errorf("egress policy: %w", err)
	}
	conn.FlushSet(enrolling)
	if err := conn.SetAddElements(enrolling, c.enrollingPods()); err != nil {
		return fmt.Errorf("egress policy: %w", err)
	}
	for _, rule := range c.rules(counter, enrolling) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("egress policy (needs nf_tables, conntrack and reject in the kernel): %w", err)
	}
	return nil
}

func (c *Cluster) enrollingPods() (addresses []nftables.SetElement) {
	for _, pod := range c.pods {
		if pod.enrolling {
			addresses = append(addresses, nftables.SetElement{Key: pod.IPv4.AsSlice()})
		}
	}
	return addresses
}

func (c *Cluster) rules(counter *nftables.CounterObj, enrolling *nftables.Set) (rules []clause) {
	add := func(clauses ...clause) { rules = append(rules, slices.Concat(clauses...)) }
	accept, drop := clause{&expr.Verdict{Kind: expr.VerdictAccept}}, clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	tcp := meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP)
	refuse := func(match clause) {
		add(match, tcp, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
		add(match, clause{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}})
	}

	add(meta(expr.MetaKeyIIFNAME, []byte("lo\x00")...), accept)
	add(meta(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMPV6), accept)
	for _, old := range c.formerIngress {
		add(to(old), drop)
	}
	for hop, fault := range c.faults {
		switch fault {
		case Refused:
			refuse(to(c.address(hop)))
		case Dropped:
			add(to(c.address(hop)), drop)
		}
	}
	add(established(), accept)
	for _, hop := range c.hops {
		if hop.Kind != KindController {
			add(to(c.address(hop)), accept)
		}
	}
	add(to(Controller(0).initialAddress()), fromIPv4In(enrolling), accept)
	add(address(destinationOffset, netip.MustParsePrefix(internet)), accept)
	add(address(destinationOffsetIPv6, netip.MustParsePrefix(PublicIPv6+"/128")), accept)
	add(tcp, port(AdvertisedPort), clause{&expr.Objref{Type: unix.NFT_OBJECT_COUNTER, Name: counter.Name}})
	refuse(nil)
	return rules
}

func equals(value []byte) *expr.Cmp { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value} }

func meta(key expr.MetaKey, value ...byte) clause {
	return clause{&expr.Meta{Key: key, Register: 1}, equals(value)}
}

func address(offset uint32, prefix netip.Prefix) clause {
	family, size := byte(unix.NFPROTO_IPV4), uint32(prefix.Addr().BitLen()/8)
	if prefix.Addr().Is6() {
		family = unix.NFPROTO_IPV6
	}
	return append(meta(expr.MetaKeyNFPROTO, family),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		mask(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())),
		equals(prefix.Addr().AsSlice()))
}

func fromIPv4In(set *nftables.Set) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: net.IPv4len},
		&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
	}
}

func port(number uint16) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		equals(binary.BigEndian.AppendUint16(nil, number)),
	}
}

func to(target netip.AddrPort) clause {
	return slices.Concat(address(destinationOffset, netip.PrefixFrom(target.Addr(), 32)), port(target.Port()))
}

func established() clause {
	return clause{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		mask(binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}

func mask(bits []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(bits)), Mask: bits, Xor: make([]byte, len(bits))}
}
