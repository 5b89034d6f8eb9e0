//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// foreignNameserver is where a container's queries are addressed. Nothing listens there.
const foreignNameserver = "192.0.2.8"

func awaitCaptured(t *testing.T, pod *harness.Pod, interfaces ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("capture from ", interfaces), func() error {
		if got := reportOf(t, pod).Capture.Interfaces; !slices.Equal(got, interfaces) {
			return fmt.Errorf("it is from %q", got)
		}
		return nil
	})
}

// resolvedIn returns "address:port" for a name, as a container finds it.
func resolvedIn(t *testing.T, container *harness.Pod, name string, port uint16) string {
	t.Helper()
	addr, err := container.AskServer("udp", foreignNameserver, name)
	check(t, err)
	return netip.AddrPortFrom(addr, port).String()
}

func TestContainersInThePodAreCaptured(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		direct := c.Serve(t, cluster.PublicIPv4+":81", harness.Reply("direct")).String()
		c.PutServices(t,
			selfNaming(t, c, "egress", harness.Intercept("tcp", "0.0.0.0/0", 80)),
			harness.HostedByRouter("udp", harness.Intercept("udp", "udp.ziti,10.9.0.0/16", 7), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		pod := c.NewPod(t, harness.PodOptions{})
		bridge := pod.NewBridge(t, "docker0", 0)
		container, sibling := bridge.NewContainer(t), bridge.NewContainer(t)
		sidecar := pod.Up(t)

		gateway := pod.Resolve(t, "gateway.ziti")
		for _, network := range []string{"udp", "tcp"} {
			for _, server := range []string{foreignNameserver, bridge.Gateway.String(), pod.IPv4.String()} {
				if got, err := container.AskServer(network, server, "gateway.ziti"); got != gateway {
					t.Errorf("over %s, %s gave %s, want %s: %v", network, server, got, gateway, err)
				}
			}
		}
		pod.Serve(t, "0.0.0.0:80", harness.Reply("the pod"))
		expectReplies(t, container, map[string]string{
			resolvedIn(t, container, "gateway.ziti", 443):    harness.Answer,
			resolvedIn(t, container, cluster.PublicHost, 80): "egress",
			direct:                          "direct",
			bridge.Gateway.String() + ":80": "the pod",
			pod.IPv4.String() + ":80":       "the pod",
			sibling.Serve(t, sibling.IPv4.String()+":80", harness.Reply("sibling")).String(): "sibling",
		})
		expectDatagramsBack(t, container.DialUDP(t, resolvedIn(t, container, "udp.ziti", 7)), 1, 1400, 8000)
		longLived := container.DialUDP(t, "10.9.0.1:7")
		expectDatagramsBack(t, longLived, 100)

		t.Run("with no sidecar nothing goes around, and the next takes over", func(t *testing.T) {
			c.Serve(t, cluster.PublicIPv4+":80", harness.Reply("around the overlay"))
			sidecar.Kill()
			expectTurnedAway(t, container, cluster.PublicIPv4+":80")
			startReady(t, pod, "run")
			expectReplies(t, container, map[string]string{cluster.PublicIPv4 + ":80": "egress"})
			expectDatagramsBack(t, longLived, 100)
		})
	})
}

func TestBridgesAreFollowedAndTheOthersNamed(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		sidecar := pod.Up(t, "--lanIf=tap*")
		for i, name := range []string{"br-0123456789ab", "podman1", "tap7"} {
			bridge := pod.NewBridge(t, name, byte(i))
			container := bridge.NewContainer(t)
			awaitCaptured(t, pod, name)
			container.ExpectAnswer(t, resolvedIn(t, container, "gateway.ziti", 80))
			bridge.Remove(t)
			awaitCaptured(t, pod)
		}

		stray := pod.NewBridge(t, "br-custom", 8).NewContainer(t)
		pod.NewBridge(t, "docker0", 9)
		awaitCaptured(t, pod, "docker0")
		const warning = "bridge br-custom is not captured"
		sidecar.AwaitOutput(t, warning)
		pod.Sidecar(t, "status").ExpectExit(t, 0, "docker0", warning)
		pod.Sidecar(t, "doctor").ExpectExit(t, 0, "also captured: docker0", warning)
		if got, err := stray.AskServer("udp", "198.51.100.53", "gateway.ziti"); err == nil {
			t.Errorf("a container behind another bridge resolved the gateway to %s", got)
		}

		sidecar.Kill()
		startReady(t, pod, "run", "--capture-from=none")
		awaitCaptured(t, pod)
		pod.Sidecar(t, "status").ExpectExit(t, 0, "bridge docker0 is not captured")
		pod.Sidecar(t, "run", "--capture-from=none,docker0").ExpectFailure(t, exitConfig, "bad_config", "--capture-from")
	})
}

// Podman's nameserver knows the containers' names.
func TestANameserverOnTheBridgeKeepsItsQueries(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		bridge := pod.NewBridge(t, "podman0", 0)
		server := &dns.Server{Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: "db.", Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(172, 17, 0, 9)}}
			_ = w.WriteMsg(reply)
		})}
		check(t, pod.Do(func() (err error) {
			server.PacketConn, err = net.ListenPacket("udp", bridge.Gateway.String()+":53")
			return err
		}))
		defer server.PacketConn.Close()
		go func() { _ = server.ActivateAndServe() }()
		pod.Up(t)
		if got, err := bridge.NewContainer(t).AskServer("udp", bridge.Gateway.String(), "db"); got.String() != "172.17.0.9" {
			t.Errorf("got %s: %v", got, err)
		}
	})
}

// The cluster's side of the pod's link stands for a neighbour that routes through the pod.
func TestANeighbourNeverGainsTheIdentity(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		container := pod.NewBridge(t, "docker0", 0).NewContainer(t)
		pod.Up(t, "--capture-from=default,eth0,*").AwaitOutput(t, "eth0 is not captured")
		gateway := resolvedIn(t, container, "gateway.ziti", 80)
		container.ExpectAnswer(t, gateway)

		check(t, netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(pod.Resolve(t, "gateway.ziti").AsSlice()), Gw: pod.IPv4.AsSlice()}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", gateway); err == nil {
			t.Errorf("the neighbour connected from %s", conn.LocalAddr())
		}
		if dials := reportOf(t, pod).Services[0].Dials; dials != 1 {
			t.Errorf("the gateway had %d dials, want the container's one", dials)
		}
	})
}

func TestListenWarnsOfABridge(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, captureModes()["listen"])
		pod.NewBridge(t, "docker0", 0)
		pod.Up(t)
		pod.Sidecar(t, "status").ExpectExit(t, 0, "docker0 is not captured", "--capture=tproxy")
	})
}
