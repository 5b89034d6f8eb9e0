//go:build linux

// Package cluster lays out a workload cluster in a sandbox: pods behind an egress policy, two DNS servers, and an
// ingress before the controller. The sandbox's own network namespace is the cluster, and it has no uplink.
//
//	pod 203.0.113.N -- egress policy --+-- cluster DNS   198.51.100.10:53
//	                                   +-- workload DNS  198.51.100.53:53
//	                                   +-- controller    198.51.100.20:2496  only while the pod enrolls
//	                                   +-- ingress       198.51.100.30:443   to the controller, by SNI
//	                                   +-- router        198.51.100.40:2496
//	                                   +-- the internet  192.0.2.0/24 and 2001:db8:2::80
//
// The controllers and routers themselves are someone else's to start.
package cluster

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// The fixed names and ports.
const (
	// ControllerService and IngressService are known to cluster DNS alone.
	ControllerService = "ziti-controller-client.ziti.svc.cluster.local"
	IngressService    = "istio-ingressgateway.istio-gateway.svc.cluster.local"
	// PublicHost is an ordinary name in workload DNS, for PublicIPv4 and PublicIPv6. Pods may reach all their ports.
	PublicHost = "public.example.test"
	PublicIPv4 = "192.0.2.80"
	PublicIPv6 = "2001:db8:2::80"

	// AdvertisedPort is where controllers and routers listen, and what they advertise.
	AdvertisedPort = 2496
	IngressPort    = 443

	serviceRange = "198.51.100.0/24"
	internet     = "192.0.2.0/24"
)

// Kind is a kind of hop.
type Kind string

// The kinds of hop.
const (
	KindClusterDNS  Kind = "cluster DNS"
	KindWorkloadDNS Kind = "workload DNS"
	KindIngress     Kind = "ingress"
	KindController  Kind = "controller"
	KindRouter      Kind = "router"
)

// Hop is something that a pod connects to.
type Hop struct {
	Kind Kind
	// Index tells controllers apart, and routers. It counts from 0.
	Index int
}

// ClusterDNS knows the names of Services, and nothing else.
func ClusterDNS() Hop { return Hop{Kind: KindClusterDNS} } //nolint:revive // plain DNS would not say which of the two

// WorkloadDNS knows the advertised names, and no name of a Service.
func WorkloadDNS() Hop { return Hop{Kind: KindWorkloadDNS} }

// Ingress is the way to the controllers at run time.
func Ingress() Hop { return Hop{Kind: KindIngress} }

// Controller is the ClusterIP of controller i.
func Controller(i int) Hop { return Hop{KindController, i} }

// Router is router i.
func Router(i int) Hop { return Hop{KindRouter, i} }

// Host is the name that a controller or a router advertises.
func (h Hop) Host() string {
	name := "ziti"
	if h.Kind == KindRouter {
		name += "-router"
	}
	if h.Index > 0 {
		name += fmt.Sprint("-", h.Index+1)
	}
	return name + ".example.test"
}

// Advertised is the "host:port" that a controller or a router advertises.
func (h Hop) Advertised() string { return fmt.Sprint(h.Host(), ":", AdvertisedPort) }

// initialAddress is where a hop starts out.
func (h Hop) initialAddress() netip.AddrPort {
	at := map[Kind]struct {
		host int
		port uint16
	}{
		KindClusterDNS: {10, 53}, KindWorkloadDNS: {53, 53}, KindIngress: {30, IngressPort},
		KindController: {20, AdvertisedPort}, KindRouter: {40, AdvertisedPort},
	}[h.Kind]
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(at.host + h.Index)}), at.port)
}

// Hops lists the cluster's hops of one kind.
func (c *Cluster) Hops(kind Kind) []Hop {
	return slices.DeleteFunc(slices.Clone(c.hops), func(hop Hop) bool { return hop.Kind != kind })
}

// Endpoints places the controllers or the routers of a test network.
func (c *Cluster) Endpoints(kind Kind) []testnet.Endpoint {
	var endpoints []testnet.Endpoint
	for _, hop := range c.Hops(kind) {
		endpoints = append(endpoints, testnet.Endpoint{Host: hop.Host(), Listen: hop.initialAddress()})
	}
	return endpoints
}
