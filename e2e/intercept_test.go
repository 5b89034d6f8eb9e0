//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestInterceptTakesEveryKindOfAddress(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.Serve(t, cluster.PublicIPv4+":80", harness.Reply("the real host"))
		c.Serve(t, "192.0.2.7:81", harness.Reply("the real host"))
		check(t, c.WorkloadZone().Set("wild.test", "A "+cluster.PublicIPv4))
		c.PutServices(t,
			selfNaming(t, c, "names", harness.Intercept("tcp", "gateway.agyn,Mixed.Case.Internal,single", 80)),
			selfNaming(t, c, "public", harness.Intercept("tcp", cluster.PublicHost, 80)),
			selfNaming(t, c, "wildcard", harness.Intercept("tcp", "*.wild.test", 80)),
			selfNaming(t, c, "literals", harness.Intercept("tcp", "192.0.2.7,10.20.0.0/16", 80)),
			selfNaming(t, c, "range", interceptRange("tcp", "range.ziti", 8000, 9000)),
			selfNaming(t, c, "web", harness.Intercept("tcp", "shared.ziti", 80)),
			selfNaming(t, c, "db", harness.Intercept("tcp", "shared.ziti", 5432)),
			harness.HostedByRouter("udp", harness.Intercept("udp", "shared.ziti,10.20.0.0/16", 80, 81), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)

		expectReplies(t, pod, map[string]string{
			"gateway.agyn:80": "names", "mixed.case.INTERNAL:80": "names", "single:80": "names",
			cluster.PublicHost + ":80": "public", cluster.PublicIPv4 + ":80": "the real host",
			"a.wild.test:80": "wildcard", "a.b.c.wild.test:80": "wildcard", "wild.test:80": "the real host",
			"192.0.2.7:80": "literals", "192.0.2.7:81": "the real host", "10.20.0.0:80": "literals", "10.20.255.255:80": "literals",
			"range.ziti:8000": "range", "range.ziti:8500": "range", "range.ziti:9000": "range",
			"shared.ziti:80": "web", "shared.ziti:5432": "db",
		})
		expectTurnedAway(t, pod, "range.ziti:7999", "range.ziti:9001", "shared.ziti:81", "a.wild.test:81", "10.20.0.1:81", "10.21.0.0:80")
		for _, address := range []string{"shared.ziti:80", "10.20.3.4:81"} {
			expectDatagramsBack(t, pod.DialUDP(t, address), 100)
		}
	})
}

func TestLegacyClientConfigInterceptsTCPAndUDP(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		backend := c.Serve(t, harness.AnyPort, harness.Reply("legacy"))
		c.EchoUDP(t, backend.String())
		legacy := harness.HostedByRouter("legacy", "",
			fmt.Sprintf(`{"forwardProtocol":true,"allowedProtocols":["tcp","udp"],"address":"127.0.0.1","port":%d}`, backend.Port()))
		delete(legacy.Configs, "intercept.v1")
		legacy.Configs["ziti-tunneler-client.v1"] = `{"hostname":"legacy.ziti","port":80}`
		both := selfNaming(t, c, "both", harness.Intercept("tcp", "new.ziti", 80))
		both.Configs["ziti-tunneler-client.v1"] = `{"hostname":"old.ziti","port":80}`
		c.PutServices(t, legacy, both)
		pod.Up(t)

		expectReplies(t, pod, map[string]string{"legacy.ziti:80": "legacy", "new.ziti:80": "both"})
		expectDatagramsBack(t, pod.DialUDP(t, "legacy.ziti:80"), 100)
		expectTurnedAway(t, pod, "legacy.ziti:81")
		if reply := pod.Query(t, "udp", "old.ziti", dns.TypeA); reply.Rcode != dns.RcodeNameError {
			t.Errorf("the legacy config is in effect beside intercept.v1:\n%s", reply)
		}
	})
}

func TestClosestInterceptWinsInAnyOrderOfArrival(t *testing.T) {
	for _, order := range []string{"widest first", "closest first"} {
		t.Run(order, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
				// The names sort against the order of closeness, so that a name cannot be what decides.
				services := []testnet.Service{
					selfNaming(t, c, "a-wide", interceptRange("tcp", "*.corp.test,10.1.0.0/16", 80, 99)),
					selfNaming(t, c, "b-longer", interceptRange("tcp", "*.eu.corp.test,10.1.2.0/24", 80, 95)),
					selfNaming(t, c, "c-exact", interceptRange("tcp", "db.eu.corp.test,10.1.2.3", 70, 90)),
					selfNaming(t, c, "d-narrow", harness.Intercept("tcp", "db.eu.corp.test,10.1.2.3", 85)),
					selfNaming(t, c, "e-tied", harness.Intercept("tcp", "db.eu.corp.test", 85)),
				}
				if order == "closest first" {
					slices.Reverse(services)
				}
				pod := c.NewPod(t, harness.PodOptions{})
				sidecar := pod.Up(t, pollOften)
				var names []string
				for _, service := range services {
					c.PutServices(t, service)
					names = append(names, service.Name)
					awaitListed(t, pod, names...)
				}

				expectReplies(t, pod, map[string]string{
					"x.corp.test:85": "a-wide", "eu.corp.test:85": "a-wide", "x.eu.corp.test:85": "b-longer",
					"db.eu.corp.test:80": "c-exact", "db.eu.corp.test:85": "d-narrow",
					"db.eu.corp.test:95": "b-longer", "db.eu.corp.test:99": "a-wide",
					"10.1.9.9:85": "a-wide", "10.1.2.9:85": "b-longer", "10.1.2.3:80": "c-exact", "10.1.2.3:85": "d-narrow", "10.1.2.3:99": "a-wide",
				})
				const tie = "both intercept db.eu.corp.test tcp 85"
				sidecar.AwaitOutput(t, tie)
				pod.Sidecar(t, "status").ExpectExit(t, 0, tie)
				if ties := reportOf(t, pod).Conflicts; len(ties) != 1 || !strings.Contains(ties[0], `"d-narrow" and "e-tied"`) {
					t.Errorf("the ties are %q", ties)
				}
			})
		})
	}
}

func TestInterceptOfTheWholeInternetSparesOwnAndInboundTraffic(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t, selfNaming(t, c, "everything", interceptRange("tcp,udp", "0.0.0.0/0", 1, 65535)))
		pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{harness.Agents, harness.Hosts}}})
		stream, datagrams := pod.Serve(t, "0.0.0.0:8080", harness.Reply("the pod")), pod.EchoUDP(t, pod.IPv4.String()+":8080")
		pod.Up(t).Kill() // its rules stay, so the next one makes every connection under them
		startReady(t, pod, "run", pollOften)

		hosted := harness.HostedByPod("hosted", harness.Intercept("tcp", "hosted.ziti", 80),
			harness.Host("tcp", c.Serve(t, cluster.PublicIPv4+":81", harness.Reply("a backend"))))
		c.PutServices(t, hosted)
		c.AwaitHosted(t, hosted)
		own := netip.AddrPortFrom(pod.IPv4, stream.Port()).String()
		expectReplies(t, pod, map[string]string{
			"10.9.8.7:1": "everything", cluster.PublicHost + ":81": "everything", c.Address(cluster.Ingress()): "everything",
			"hosted.ziti:80": "a backend", own: "the pod", "127.0.0.1:8080": "the pod",
		})
		expectTurnedAway(t, pod, "hosted.ziti:81")

		inbound, err := net.DialTimeout("tcp", own, harness.WaitTimeout)
		check(t, err)
		defer inbound.Close()
		if reply, err := requestOn(inbound); err != nil || !strings.HasSuffix(string(reply), "the pod") {
			t.Errorf("an inbound connection got %q: %v", reply, err)
		}
		inboundUDP, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(datagrams))
		check(t, err)
		defer inboundUDP.Close()
		expectDatagramsBack(t, inboundUDP, 100, 200)
		if everything := reportOf(t, pod).Services[0]; everything.Dials != 3 {
			t.Errorf("%s had %d dials, want the application's 3", everything.Name, everything.Dials)
		}
	})
}

func TestInterceptOfIPv6(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t,
			selfNaming(t, c, "prefix", harness.Intercept("tcp", "2001:db8:9::/48,10.6.0.0/16,dual.ziti", 80)),
			selfNaming(t, c, "literal", harness.Intercept("tcp", "2001:db8:9::1,"+cluster.PublicIPv6, 80)),
			harness.HostedByRouter("udp", harness.Intercept("udp", "2001:db8:9::/48", 80), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		t.Run("a pod without it keeps the rest", func(t *testing.T) {
			pod := c.NewPod(t, harness.PodOptions{})
			pod.Up(t)
			expectReplies(t, pod, map[string]string{"10.6.0.1:80": "prefix", "dual.ziti:80": "prefix"})
		})
		t.Run("a pod with it", func(t *testing.T) {
			pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{IPv6: true}})
			direct := c.Serve(t, "["+cluster.PublicIPv6+"]:81", harness.Reply("the real host"))
			pod.Up(t)
			expectReplies(t, pod, map[string]string{
				"[2001:db8:9:1::2]:80": "prefix", "[2001:db8:9::1]:80": "literal", "10.6.0.1:80": "prefix",
				"[" + cluster.PublicIPv6 + "]:80": "literal", direct.String(): "the real host",
			})
			expectDatagramsBack(t, pod.DialUDP(t, "[2001:db8:9::5]:80"), 100, 5000)
		})
	})
}
