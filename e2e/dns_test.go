//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestDNSAnswersItsOwnNamesAndForwardsTheRest(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		c.PutServices(t, harness.HostedByNobody("api", harness.Intercept("tcp", "api.example.test", 443)))
		check(t, c.WorkloadZone().Set("api.example.test", "A 192.0.2.1", "AAAA 2001:db8:2::1"))
		check(t, c.WorkloadZone().Set("_db._tcp.example.test", "SRV 0 0 5432 public.example.test.", "TXT hello"))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)

		pool := netip.MustParsePrefix("100.64.0.0/10")
		gateway, api := pod.Resolve(t, "gateway.ziti"), pod.Resolve(t, "api.example.test")
		if !pool.Contains(gateway) || !pool.Contains(api) || gateway == api {
			t.Errorf("the services are at %s and %s", gateway, api)
		}
		for _, network := range []string{"udp", "tcp"} {
			for _, q := range []struct {
				name   string
				kind   uint16
				rcode  int
				answer string
			}{
				{"GateWay.Ziti", dns.TypeA, dns.RcodeSuccess, gateway.String()},
				{"gateway.ziti", dns.TypeAAAA, dns.RcodeSuccess, ""},
				{"api.example.test", dns.TypeAAAA, dns.RcodeSuccess, ""},
				{"unknown.ziti", dns.TypeA, dns.RcodeNameError, ""},
				{"gateway.ziti.svc.cluster.local", dns.TypeA, dns.RcodeNameError, ""},
				{cluster.PublicHost, dns.TypeA, dns.RcodeSuccess, cluster.PublicIPv4},
				{cluster.PublicHost, dns.TypeAAAA, dns.RcodeSuccess, cluster.PublicIPv6},
				{"_db._tcp.example.test", dns.TypeSRV, dns.RcodeSuccess, "public.example.test."},
				{"_db._tcp.example.test", dns.TypeTXT, dns.RcodeSuccess, "hello"},
				{"missing.example.test", dns.TypeA, dns.RcodeNameError, ""},
			} {
				reply, answer := pod.Query(t, network, q.name, q.kind), ""
				for _, record := range reply.Answer {
					answer += dns.Field(record, dns.NumField(record))
				}
				if reply.Rcode != q.rcode || answer != q.answer {
					t.Errorf("%s %s over %s: %s %q", dns.TypeToString[q.kind], q.name, network, dns.RcodeToString[reply.Rcode], answer)
				}
			}
		}
		for _, name := range []string{"gateway.ziti", "unknown.ziti", "api.example.test"} {
			if c.WorkloadZone().Asked(name) {
				t.Errorf("the upstream was asked about %s", name)
			}
		}
	})
}

func TestLargeDNSAnswerIsTruncatedOnUDPAndWholeOnTCP(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		records := make([]string, 120)
		for i := range records {
			records[i] = fmt.Sprint("A 192.0.2.", 100+i)
		}
		check(t, c.WorkloadZone().Set("large.example.test", records...))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		if !pod.Query(t, "udp", "large.example.test", dns.TypeA).Truncated {
			t.Error("the answer over UDP is not marked as truncated")
		}
		if got := len(pod.Query(t, "tcp", "large.example.test", dns.TypeA).Answer); got != len(records) {
			t.Errorf("%d records over TCP, want %d", got, len(records))
		}
	})
}

func TestNoRealAddressIsGivenBeforeTheFirstServiceList(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		check(t, c.WorkloadZone().Set("db.default.svc.cluster.local", "A 192.0.2.9"))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		c.Break(t, cluster.Ingress(), cluster.Refused)
		pod.Sidecar(t, "run")
		awaitLookup(t, pod, "db.default.svc.cluster.local")
		if reply := pod.Query(t, "udp", cluster.PublicHost, dns.TypeA); reply.Rcode != dns.RcodeServerFailure {
			t.Errorf("a name that may be intercepted got:\n%s", reply)
		}
	})
}

func TestOwnNamesOutliveTheUpstream(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		c.Stop(cluster.WorkloadDNS())
		if reply := pod.Query(t, "udp", cluster.PublicHost, dns.TypeA); reply.Rcode != dns.RcodeServerFailure {
			t.Errorf("with no upstream:\n%s", reply)
		}
		pod.ExpectAnswer(t, "gateway.ziti:443")
		c.Start(t, cluster.WorkloadDNS())
		if got := pod.Resolve(t, cluster.PublicHost).String(); got != cluster.PublicIPv4 {
			t.Errorf("with the upstream back: %s", got)
		}
	})
}
