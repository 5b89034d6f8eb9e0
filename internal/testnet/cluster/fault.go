//go:build linux

package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/zone"
)

// Fault is a way in which a hop fails for every pod. A hop has one at a time.
type Fault string

// The faults.
const (
	Healthy Fault = ""
	// Refused answers each packet to the hop with a reset or an ICMP error, on open connections too.
	Refused Fault = "refused"
	// Dropped discards each packet to the hop, on open connections too.
	Dropped Fault = "dropped"
	// Unresolvable takes the names of the ingress, a controller or a router out of DNS.
	Unresolvable Fault = "unresolvable"
	// NoSNIRoute has the ingress close new connections during the TLS handshake.
	NoSNIRoute Fault = "no SNI route"
	// WrongCA has the ingress lead to a server with the right name from another authority.
	WrongCA Fault = "wrong CA"
)

// Break gives a hop a fault, or with Healthy takes it away.
func (c *Cluster) Break(hop Hop, fault Fault) error {
	nameless := hop == ClusterDNS() || hop == WorkloadDNS()
	if !slices.Contains(c.hops, hop) || fault == Unresolvable && nameless || (fault == NoSNIRoute || fault == WrongCA) && hop != Ingress() {
		return fmt.Errorf("%s %d cannot be given the fault %q", hop.Kind, hop.Index, fault)
	}
	return c.change(func() { c.faults[hop] = fault })
}

// MoveIngress gives the ingress a new ClusterIP, as when its Service is made again. The old one drops packets.
func (c *Cluster) MoveIngress() error {
	err := c.change(func() {
		c.formerIngress = append(c.formerIngress, c.ingressAt)
		c.ingressAt = netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + len(c.formerIngress))}), IngressPort)
	})
	c.Stop(Ingress())
	return errors.Join(err, c.Start(Ingress()))
}

func (c *Cluster) change(edit func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	return c.publish()
}

// publish makes DNS and the egress policy match the cluster's state. It needs mu.
func (c *Cluster) publish() (err error) {
	record := func(in *zone.Zone, name string, hop Hop) {
		if c.faults[hop] == Unresolvable {
			err = errors.Join(err, in.Set(name))
		} else {
			err = errors.Join(err, in.Set(name, "A "+c.address(hop).Addr().String()))
		}
	}
	record(&c.clusterZone, ControllerService, Controller(0))
	record(&c.clusterZone, IngressService, Ingress())
	for _, hop := range c.hops {
		switch hop.Kind {
		case KindController:
			record(&c.WorkloadZone, hop.Host(), Ingress())
		case KindRouter:
			record(&c.WorkloadZone, hop.Host(), hop)
		}
	}
	return errors.Join(err, c.applyPolicy())
}

// startWrongCAServer starts the server that WrongCA leads to.
func (c *Cluster) startWrongCAServer() error {
	var hosts []string
	for _, controller := range c.Endpoints(KindController) {
		hosts = append(hosts, controller.Host)
	}
	root, err := pki.NewRoot("another root")
	if err != nil {
		return err
	}
	pair, err := root.NewLeaf("wrong CA", hosts...)
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair.TLS()}})
	if err != nil {
		return err
	}
	c.wrongCAServer = listener.Addr().(*net.TCPAddr).AddrPort()
	server := &http.Server{Handler: http.NotFoundHandler(), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }() // until the sandbox ends
	return nil
}
