//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// rarePolls leaves it to lookups to find a new service.
const rarePolls = "--service-poll-rate=5m"

func TestANewServiceWorksAtItsFirstLookup(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		c.PutServices(t, harness.HostedByNobody("known", harness.Intercept("tcp", "gateway.agyn", 80)))
		check(t, c.WorkloadZone().Set("fresh.ziti.svc.cluster.local", "A 192.0.2.9"))
		check(t, c.WorkloadZone().Set("fresh.corp.test", "A 192.0.2.9"))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, rarePolls, "--zones=ziti,corp.test")
		for _, name := range []string{"fresh.ziti", "fresh.agyn", "fresh.corp.test"} {
			c.PutServices(t, harness.HostedByNobody(name, harness.Intercept("tcp", name, 80)))
			r.expectOwnAddress(t, pod, name, name)
		}
		r.expect(t, pod, "unknown.corp.test")
		for _, name := range []string{"fresh.ziti", "fresh.corp.test", "unknown.corp.test"} {
			if c.WorkloadZone().Asked(name) {
				t.Errorf("the upstream was asked about %s", name)
			}
		}
	})
}

func TestANewServiceAnswersItsFirstRequest(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		pod.Up(t, rarePolls)
		c.AddGateway(t)
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func TestAFloodOfMissesCostsTheControllerTwoChecksASecond(t *testing.T) {
	harness.Run(t, harness.Options{NeedsTestnet: "hooks on the API"}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t, harness.HostedByNobody("known", harness.Intercept("tcp", "gateway.agyn", 80)))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, rarePolls)
		var checks atomic.Int64
		began := time.Now()
		c.Testnet(t).SetHook(func(w http.ResponseWriter, r *http.Request, api http.Handler) {
			if strings.HasSuffix(r.URL.Path, "/service-updates") {
				checks.Add(1)
			}
			api.ServeHTTP(w, r)
		})
		var clients sync.WaitGroup
		for client := range 100 {
			clients.Go(func() {
				for i, domain := range []string{"ziti", "agyn", "ziti", "agyn"} {
					_, err := pod.Lookup(t.Context(), fmt.Sprintf("miss%d-%d.%s", client, i, domain))
					if err == nil || !strings.Contains(err.Error(), "NXDOMAIN") {
						t.Errorf("a miss gave %v", err)
					}
				}
			})
		}
		clients.Wait()
		if got, took := checks.Load(), time.Since(began); got == 0 || got > 2+int64(2*took.Seconds()) {
			t.Errorf("%d checks in %s", got, took)
		}
	})
}

func TestASearchForAnInterceptedNameNeedsNoUpstream(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		c.PutServices(t, harness.HostedByNobody("names", harness.Intercept("tcp", "gateway.ziti,single,api.example.test,*.wild.test", 443)))
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{IPv6: true}})
		pod.Up(t)
		c.Break(t, cluster.WorkloadDNS(), cluster.Dropped)
		for _, name := range []string{"gateway.ziti", "single", "api.example.test", "a.wild.test"} {
			r.expectOwnAddress(t, pod, name, name)
		}
		const unanswered = `ziti_sidecar_dns_queries_total{rcode="SERVFAIL",source="unanswerable"}`
		if failed := pod.Scrape(t)[unanswered]; failed > 0 {
			t.Errorf("%v queries went to the dead upstream", failed)
		}
		pod.Query(t, "udp", cluster.PublicHost, dns.TypeA) // this one does, and shows that the series would have counted them
		pod.AwaitMetric(t, unanswered, 1)
	})
}

func TestAClusterServiceTakesNoInterceptedName(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		c.PutServices(t, harness.HostedByNobody("names", harness.Intercept("tcp", "billing.ziti,db", 443)))
		for _, service := range []string{"billing.ziti", "other.ziti", "db.apps"} {
			check(t, c.WorkloadZone().Set(service+".svc.k8s.test", "A 192.0.2.9"))
		}
		resolvConf := "nameserver 127.0.0.1\nsearch apps.svc.k8s.test svc.k8s.test k8s.test\noptions ndots:5\n"
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: resolvConf}})
		pod.Up(t)
		r.expectOwnAddress(t, pod, "billing.ziti", "billing.ziti")
		r.expectOwnAddress(t, pod, "db", "db")
		for _, name := range []string{"billing.ziti.svc.k8s.test", "billing.ziti.svc.k8s.test.", "other.ziti", "db.apps.svc.k8s.test"} {
			r.expect(t, pod, name, "192.0.2.9")
		}
	})
}

func TestAnAliasOfAnInterceptedNameLeadsToTheOverlay(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		c.PutServices(t, harness.HostedByNobody("names", harness.Intercept("tcp", "gateway.ziti,api.example.test", 443)))
		check(t, c.WorkloadZone().Set("api.example.test", "A 192.0.2.1", "AAAA 2001:db8:2::1"))
		check(t, c.WorkloadZone().Set("www.example.test", "CNAME api.example.test."))
		check(t, c.WorkloadZone().Set("external.default.svc.cluster.local", "CNAME gateway.ziti."))
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{IPv6: true}})
		pod.Up(t)
		r.expectOwnAddress(t, pod, "www.example.test", "api.example.test")
		r.expectOwnAddress(t, pod, "external", "gateway.ziti")
	})
}

func TestRecordsUnderAWildcardAreAskedOfItsHost(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		corp := harness.HostedByPod("corp", harness.Intercept("tcp", "*.corp.test", 5432),
			`{"protocol":"tcp","forwardAddress":true,"allowedAddresses":["*.corp.test"],"port":5432}`)
		c.PutServices(t, corp)
		check(t, c.WorkloadZone().Set("_db._tcp.corp.test", "SRV 1 2 5432 db.corp.test."))
		check(t, c.WorkloadZone().Set("db.corp.test", "MX 10 mail.corp.test.", "TXT hello"))
		hosting := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{harness.Hosts}}}).Up(t)
		c.AwaitHosted(t, corp)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		for _, q := range []struct {
			name string
			kind uint16
			want string
		}{
			{"_db._tcp.corp.test", dns.TypeSRV, "1 2 5432 db.corp.test.]"},
			{"_db._tcp.corp.test.default.svc.cluster.local", dns.TypeSRV, "1 2 5432 db.corp.test.]"},
			{"db.corp.test", dns.TypeMX, "10 mail.corp.test.]"},
			{"db.corp.test", dns.TypeTXT, `"hello"]`},
			{"none.corp.test", dns.TypeTXT, "[]"},
		} {
			if reply := pod.Query(t, "udp", q.name, q.kind); reply.Rcode != dns.RcodeSuccess || !strings.HasSuffix(fmt.Sprint(reply.Answer), q.want) {
				t.Errorf("want %s, got\n%s", q.want, reply)
			}
		}
		hosting.Send(t, syscall.SIGKILL)
		hosting.Wait(t)
		if reply := pod.Query(t, "udp", "db.corp.test", dns.TypeTXT); reply.Rcode != dns.RcodeServerFailure {
			t.Errorf("with no host:\n%s", reply)
		}
	})
}

func TestTheUpstreamMayBeAService(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		const intercepted = "192.0.2.53"
		server := netip.MustParseAddrPort(c.Address(cluster.WorkloadDNS()))
		c.PutServices(t, harness.HostedByRouter("dns", harness.Intercept("udp,tcp", intercepted, 53),
			fmt.Sprintf(`{"forwardProtocol":true,"allowedProtocols":["udp","tcp"],"address":"%s","port":53}`, server.Addr())))
		check(t, c.WorkloadZone().Set("db.default.svc.cluster.local", "A 192.0.2.9"))
		// One pod has the router's name in /etc/hosts, and the other must ask its second nameserver.
		twoServers := cluster.PodSpec{ResolvConf: cluster.ResolvConf + fmt.Sprintln("nameserver", server.Addr())}
		for scheme, options := range map[string]harness.PodOptions{"udp://": {Direct: true}, "tcp://": {PodSpec: twoServers}} {
			options.Env = map[string]string{"WORKLOAD_DNS_UPSTREAM": scheme + intercepted}
			pod := c.NewPod(t, options)
			pod.Up(t)
			r.expect(t, pod, "db.default", "192.0.2.9")
			r.expect(t, pod, "missing.example.test")
			if reply := pod.Query(t, "udp", cluster.PublicHost, dns.TypeA); len(reply.Answer) != 1 { // no second nameserver helps here
				t.Errorf("over %s:\n%s", scheme, reply)
			}
		}
	})
}

func TestALiteralInterceptInsideThePoolTakesNoName(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, "--service-poll-rate=1")
		taken := pod.Resolve(t, "gateway.ziti")
		c.PutServices(t, selfNaming(t, c, "literal", harness.Intercept("tcp", taken.String(), 80)))
		pod.AwaitAnswer(t, taken.String()+":80", "literal")
		pod.ExpectAnswer(t, "gateway.ziti:80")
	})
}

func TestAStalledJournalDelaysOnlyTheNewName(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		backend := c.Serve(t, harness.AnyPort, harness.Reply(harness.Answer))
		c.PutServices(t, harness.HostedByRouter("web", harness.Intercept("tcp", "gateway.ziti,*.wild.test", 80), harness.Host("tcp", backend)))
		pod := c.NewPod(t, harness.PodOptions{})
		// The journal's first write goes to this file, and opening a pipe that nobody reads blocks for ever.
		check(t, syscall.Mkfifo(filepath.Join(pod.Volume, "agent.addresses.new"), 0o600))
		sidecar := pod.Up(t)
		pod.ExpectAnswer(t, "gateway.ziti:80")
		sidecar.AwaitOutput(t, "stalled")

		conn := &dns.Conn{Conn: pod.DialUDP(t, "127.0.0.1:53")}
		for _, name := range []string{"new.wild.test.", "gateway.ziti.", cluster.PublicHost + "."} {
			check(t, conn.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)))
		}
		for i := range 3 {
			reply, err := conn.ReadMsg()
			check(t, err)
			if isNew := reply.Question[0].Name == "new.wild.test."; isNew != (i == 2) || len(reply.Answer) != 1 {
				t.Errorf("reply %d is\n%s", i, reply)
			}
		}
		pod.ExpectAnswer(t, "new.wild.test:80")
		sidecar.Terminate(t)
	})
}
