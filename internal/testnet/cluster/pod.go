//go:build linux

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

const (
	// The cluster's side of each pod's link.
	gatewayIPv4                   = "203.0.113.1"
	gatewayIPv6                   = "2001:db8:1::1"
	firstPodNumber, lastPodNumber = 2, 254

	// ResolvConf is a pod's default: dnsPolicy None, with the sidecar as the only nameserver.
	ResolvConf = "nameserver 127.0.0.1\nsearch default.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"
)

// PodSpec describes a pod. The zero value has IPv4 alone, and its processes get NET_ADMIN and NET_BIND_SERVICE.
type PodSpec struct {
	ResolvConf string
	// Hosts is added to /etc/hosts.
	Hosts string
	IPv6  bool
	// Unprivileged gives its processes no capability, and sets ip_unprivileged_port_start to 0.
	Unprivileged bool
}

// Pod is a network namespace behind the egress policy, with its own resolver files and one volume.
type Pod struct {
	// IPv6 is the zero Addr in a pod that has none.
	IPv4, IPv6 netip.Addr
	// Volume is an empty directory for the identity.
	Volume string
	// Container is what Start gives a process. Its fields may be changed between starts.
	Container sandbox.Container

	cluster   *Cluster
	number    int  // the last part of its addresses
	enrolling bool // guarded by the cluster's mu
}

// NewPod adds a pod, which may reach the controller's ClusterIP until SetEnrolling says otherwise.
func (c *Cluster) NewPod(spec PodSpec) (*Pod, error) {
	p := &Pod{cluster: c, enrolling: true}
	if err := c.admit(p); err != nil {
		return nil, err
	}
	if spec.IPv6 {
		p.IPv6 = netip.MustParseAddr(fmt.Sprint("2001:db8:1::", p.number))
	}
	if err := p.build(spec); err != nil {
		return nil, fmt.Errorf("pod %s: %w", p.IPv4, err)
	}
	return p, nil
}

// admit gives a pod the lowest free address, and a place in the egress policy.
func (c *Cluster) admit(p *Pod) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for number := firstPodNumber; number <= lastPodNumber; number++ {
		if !slices.ContainsFunc(c.pods, func(other *Pod) bool { return other.number == number }) {
			p.number, p.IPv4 = number, netip.AddrFrom4([4]byte{203, 0, 113, byte(number)})
			c.pods = append(c.pods, p)
			return c.publish()
		}
	}
	return fmt.Errorf("the cluster has no address for more than %d pods", len(c.pods))
}

// name is that of the pod's directory, and of the cluster's side of its link.
func (p *Pod) name() string { return fmt.Sprint("pod", p.number) }

// Remove deletes a pod whose processes have ended, with its volume, and frees its address for a new pod.
func (p *Pod) Remove() error {
	c := p.cluster
	err := errors.Join(
		netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: p.name()}}),
		p.Container.Network.Close(),
		os.RemoveAll(filepath.Join(c.dir, p.name())),
	)
	if err != nil {
		return fmt.Errorf("remove pod %s: %w", p.IPv4, err)
	}
	return c.change(func() { c.pods = slices.DeleteFunc(c.pods, func(other *Pod) bool { return other == p }) })
}

func (p *Pod) build(spec PodSpec) (err error) {
	dir := filepath.Join(p.cluster.dir, p.name())
	p.Volume = filepath.Join(dir, "identity")
	if err := os.MkdirAll(p.Volume, 0o755); err != nil {
		return err
	}
	p.Container.Confined = true
	if !spec.Unprivileged {
		p.Container.Capabilities = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE}
	}
	p.Container.Files, err = writeResolverFiles(dir, cmp.Or(spec.ResolvConf, ResolvConf), spec.Hosts)
	if err != nil {
		return err
	}
	p.Container.Network, err = sandbox.NewNamespace()
	if err != nil {
		return err
	}
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = p.name(), "eth0", netlink.NsFd(p.Container.Network.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("veth: %w", err)
	}
	if err := netlink.LinkSetUp(veth); err != nil {
		return fmt.Errorf("veth: %w", err)
	}
	if err := p.Do(func() error { return p.configure(spec) }); err != nil {
		return err
	}
	for gateway, own := range p.addresses() {
		if err := addAddress(veth, netip.PrefixFrom(gateway, gateway.BitLen()).String()); err != nil {
			return err
		}
		route := &netlink.Route{LinkIndex: veth.Index, Dst: netlink.NewIPNet(own.Addr().AsSlice()), Scope: netlink.SCOPE_LINK}
		if err := netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("route to %s: %w", own.Addr(), err)
		}
	}
	return nil
}

// addresses maps the gateway of each family to the pod's address.
func (p *Pod) addresses() map[netip.Addr]netip.Prefix {
	all := map[netip.Addr]netip.Prefix{netip.MustParseAddr(gatewayIPv4): netip.PrefixFrom(p.IPv4, 24)}
	if p.IPv6.IsValid() {
		all[netip.MustParseAddr(gatewayIPv6)] = netip.PrefixFrom(p.IPv6, 64)
	}
	return all
}

// configure runs inside the pod.
func (p *Pod) configure(spec PodSpec) error {
	eth0, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	if !spec.IPv6 && HasIPv6() {
		err = os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0)
	}
	if spec.Unprivileged {
		err = errors.Join(err, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0))
	}
	err = errors.Join(err, netlink.LinkSetUp(eth0))
	for gateway, own := range p.addresses() {
		route := &netlink.Route{LinkIndex: eth0.Attrs().Index, Gw: net.IP(gateway.AsSlice())}
		err = errors.Join(err, addAddress(eth0, own.String()), netlink.RouteAdd(route))
	}
	return err
}

// SetEnrolling opens or closes the pod's way to the controller's ClusterIP. Open connections stay.
func (p *Pod) SetEnrolling(enrolling bool) error {
	return p.cluster.change(func() { p.enrolling = enrolling })
}

// Do calls f inside the pod's network namespace, with every capability.
func (p *Pod) Do(f func() error) error { return p.Container.Network.Do(f) }

// Start starts a process in the pod.
func (p *Pod) Start(cmd *exec.Cmd) (*sandbox.Process, error) { return p.Container.Start(cmd) }

// Environment is what the platform sets in a pod's containers, but for the token.
func (p *Pod) Environment() map[string]string {
	return map[string]string{
		"KUBERNETES_SERVICE_HOST":                 "198.51.100.1",
		"ZITI_IDENTITY_DIR":                       p.Volume,
		"ZITI_IDENTITY_BASENAME":                  "agent",
		"ZITI_ENROLLMENT_DNS_UPSTREAM":            ClusterDNS().initialAddress().Addr().String(),
		"ZITI_ENROLLMENT_CONTROLLER_RESOLVE_HOST": ControllerService,
		"ZITI_ENROLLMENT_CONTROLLER_PORT":         fmt.Sprint(AdvertisedPort),
		"ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST":    IngressService,
		"ZITI_RUNTIME_CONTROLLER_PORT":            fmt.Sprint(IngressPort),
		"WORKLOAD_DNS_UPSTREAM":                   WorkloadDNS().initialAddress().Addr().String(),
	}
}

// Environ turns variables into the form that exec takes.
func Environ(variables map[string]string) []string {
	list := []string{}
	for name, value := range variables {
		list = append(list, name+"="+value)
	}
	return list
}
