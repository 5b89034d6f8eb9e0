//go:build linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

// Bridge is a bridge inside a pod, wired as Docker wires one: the pod forwards for it, and masquerades.
type Bridge struct {
	// Gateway is the bridge's own address.
	Gateway netip.Addr

	pod  *Pod
	link netlink.Link
	last netip.Addr // that a container was given
}

// NewBridge adds a bridge with the subnet 172.17.subnet.0/24.
func (p *Pod) NewBridge(t testing.TB, name string, subnet byte) *Bridge {
	t.Helper()
	gateway := netip.AddrFrom4([4]byte{172, 17, subnet, 1})
	b := &Bridge{Gateway: gateway, pod: p, link: &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}, last: gateway}
	b.link.Attrs().Name = name
	must(t, p.Do(func() error {
		return errors.Join(netlink.LinkAdd(b.link), raise(b.link, gateway), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	}))
	p.Firewall(t, func(conn *nftables.Conn) {
		nat := conn.AddChain(&nftables.Chain{
			Table: conn.AddTable(&nftables.Table{Name: "runtime", Family: nftables.TableFamilyIPv4}), Name: "masquerading",
			Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
		})
		conn.AddRule(&nftables.Rule{Table: nat.Table, Chain: nat, Exprs: append(LeavesBy("eth0"), &expr.Masq{})})
	})
	return b
}

func raise(link netlink.Link, addr netip.Addr) error {
	return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}), netlink.LinkSetUp(link))
}

// Remove deletes the bridge.
func (b *Bridge) Remove(t testing.TB) {
	t.Helper()
	must(t, b.pod.Do(func() error { return netlink.LinkDel(b.link) }))
}

// NewContainer adds a network namespace behind the bridge. It is a Pod in which to dial, listen and serve; since it has
// no sidecar, its names are looked up with AskServer.
func (b *Bridge) NewContainer(t testing.TB) *Pod {
	t.Helper()
	network, err := sandbox.NewNamespace()
	must(t, err)
	t.Cleanup(func() { _ = network.Close() })
	b.last = b.last.Next()
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MasterIndex = fmt.Sprintf("veth%x", b.last.As4()), b.link.Attrs().Index
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(network.Fd())
	must(t, b.pod.Do(func() error { return errors.Join(netlink.LinkAdd(veth), netlink.LinkSetUp(veth)) }))
	must(t, network.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return errors.Join(raise(eth0, b.last), netlink.RouteAdd(&netlink.Route{Gw: b.Gateway.AsSlice()}))
	}))
	return &Pod{Pod: &cluster.Pod{IPv4: b.last, Container: sandbox.Container{Network: network}}}
}

// AskServer returns the first IPv4 address that the nameserver at server gives for name, over "udp" or "tcp".
func (p *Pod) AskServer(network, server, name string) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return p.LookupAt(ctx, network, server, name)
}

// Firewall changes the pod's nftables in one transaction, as other software in the pod would.
func (p *Pod) Firewall(t testing.TB, change func(*nftables.Conn)) {
	t.Helper()
	conn, err := nftables.New(nftables.WithNetNSFd(p.Container.Network.Fd()))
	must(t, err)
	change(conn)
	must(t, conn.Flush())
}

// LeavesBy matches the packets that were routed to an interface.
func LeavesBy(name string) []expr.Any {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}, &expr.Cmp{Register: 1, Data: padded}}
}
