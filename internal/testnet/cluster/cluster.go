//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/ingress"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/zone"
)

// Cluster is the sandbox's one cluster. It is safe for concurrent use, and needs no closing: it ends with the sandbox.
type Cluster struct {
	// WorkloadZone is what the pods' upstream DNS server knows.
	WorkloadZone zone.Zone

	clusterZone zone.Zone
	hops        []Hop
	dir         string

	// changing serialises changes, which stop servers and so must not hold mu while they wait.
	changing sync.Mutex
	running  map[Hop]func() // how to stop each server that runs

	mu            sync.Mutex
	faults        map[Hop]Fault
	ingressAt     netip.AddrPort
	formerIngress []netip.AddrPort // where the ingress used to be
	wrongCAServer netip.AddrPort
	pods          []*Pod
}

// New lays out a cluster with room for the given numbers of controllers and routers, in a prepared sandbox.
func New(controllers, routers int) (*Cluster, error) {
	if !sandbox.Inside() {
		return nil, errors.New("a cluster needs a sandbox")
	}
	c := &Cluster{running: map[Hop]func(){}, faults: map[Hop]Fault{}, ingressAt: Ingress().initialAddress()}
	c.hops = []Hop{ClusterDNS(), WorkloadDNS(), Ingress()}
	for i := range controllers {
		c.hops = append(c.hops, Controller(i))
	}
	for i := range routers {
		c.hops = append(c.hops, Router(i))
	}
	for _, step := range []func() error{c.addAddresses, c.mountHostsFile, c.startWrongCAServer, c.publish} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("cluster: %w", err)
		}
	}
	return c, errors.Join(
		c.WorkloadZone.Set(PublicHost, "A "+PublicIPv4, "AAAA "+PublicIPv6),
		c.Start(ClusterDNS()), c.Start(WorkloadDNS()), c.Start(Ingress()),
	)
}

// addAddresses makes every address of the ranges local, which a prefix on loopback does for IPv4.
func (c *Cluster) addAddresses() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := errors.Join(addAddress(lo, serviceRange), addAddress(lo, internet)); err != nil || !HasIPv6() {
		return err
	}
	return addAddress(lo, PublicIPv6+"/128")
}

// HasIPv6 reports whether the kernel has it.
func HasIPv6() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
}

func addAddress(link netlink.Link, prefix string) error {
	address, err := netlink.ParseAddr(prefix)
	if err == nil {
		address.Flags = unix.IFA_F_NODAD
		err = netlink.AddrAdd(link, address)
	}
	if err != nil {
		return fmt.Errorf("address %s on %s: %w", prefix, link.Attrs().Name, err)
	}
	return nil
}

// mountHostsFile lets what runs in the cluster itself, such as a real router, find the advertised names directly.
func (c *Cluster) mountHostsFile() (err error) {
	c.dir, err = os.MkdirTemp("", "cluster")
	if err != nil {
		return err
	}
	hosts := ""
	for _, hop := range c.hops {
		if hop.Kind == KindController || hop.Kind == KindRouter {
			hosts += fmt.Sprintf("%s %s\n", hop.initialAddress().Addr(), hop.Host())
		}
	}
	files, err := writeResolverFiles(c.dir, "nameserver "+WorkloadDNS().initialAddress().Addr().String()+"\n", hosts)
	for target, source := range files {
		err = errors.Join(err, sandbox.Cover(target, source))
	}
	return err
}

// writeResolverFiles writes a resolver's files into dir, and maps the place of each to it.
func writeResolverFiles(dir, resolvConf, hosts string) (map[string]string, error) {
	files := map[string]string{}
	for name, content := range map[string]string{
		"resolv.conf":   resolvConf,
		"hosts":         "127.0.0.1 localhost\n::1 localhost\n" + hosts,
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n", // not the machine's resolver daemon
	} {
		if _, err := os.Stat("/etc/" + name); name == "nsswitch.conf" && err != nil {
			continue
		}
		files["/etc/"+name] = filepath.Join(dir, name)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Address is where a hop is now.
func (c *Cluster) Address(hop Hop) netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.address(hop)
}

func (c *Cluster) address(hop Hop) netip.AddrPort {
	if hop == Ingress() {
		return c.ingressAt
	}
	return hop.initialAddress()
}

// Start starts a DNS server or the ingress, unless it is running.
func (c *Cluster) Start(hop Hop) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.running[hop] != nil {
		return nil
	}
	var stop func()
	var err error
	switch hop {
	case ClusterDNS():
		stop, err = c.clusterZone.Serve(hop.initialAddress())
	case WorkloadDNS():
		stop, err = c.WorkloadZone.Serve(hop.initialAddress())
	case Ingress():
		stop, err = c.serveIngress()
	default:
		err = fmt.Errorf("the %s is not the cluster's to start", hop.Kind)
	}
	c.running[hop] = stop
	return err
}

// Stop stops a DNS server or the ingress, and ends its connections.
func (c *Cluster) Stop(hop Hop) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if stop := c.running[hop]; stop != nil {
		stop()
		delete(c.running, hop)
	}
}

func (c *Cluster) serveIngress() (stop func(), err error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(c.Address(Ingress())))
	if err != nil {
		return nil, fmt.Errorf("ingress: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { ingress.Serve(ctx, listener, c.route) })
	return func() { cancel(); serving.Wait() }, nil
}

// route is the ingress's table.
func (c *Cluster) route(serverName string) (netip.AddrPort, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hop := range c.hops {
		if hop.Kind != KindController || hop.Host() != serverName {
			continue
		}
		if c.faults[Ingress()] == WrongCA {
			return c.wrongCAServer, true
		}
		return hop.initialAddress(), c.faults[Ingress()] != NoSNIRoute
	}
	return netip.AddrPort{}, false
}
