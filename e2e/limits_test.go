//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func expectLimitCounted(t *testing.T, pod *harness.Pod, limit string) {
	t.Helper()
	harness.Eventually(t, "a count of refusals", func() error {
		_, err := pod.Metric(`ziti_sidecar_limited_total{limit="` + limit + `"}`)
		return err
	})
}

func TestFlowsPastTheLimitAreRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const limit = 5
		r := newStreamRig(t, c)
		for _, limited := range r.pods() {
			limited.Env["ZITI_SIDECAR_MAX_FLOWS"] = fmt.Sprint(limit)
			r.run(t, "--hold=1h") // a refusal that waited would hang
			limited.Unset("ZITI_SIDECAR_MAX_FLOWS")
			r.await(t)
			for _, pod := range r.pods() {
				pod.AwaitMetric(t, `ziti_sidecar_connections_open{service="by-sidecar"}`, 0)
			}
			r.dialer.AwaitMetric(t, `ziti_sidecar_connections_open{service="by-router"}`, 0)
			var open []streamEnds
			for range limit {
				open = append(open, r.open(t, streamBySidecar))
			}
			expectStreamRefused(t, r.dialer, streamBySidecar+".ziti:80")
			expectLimitCounted(t, limited, "flows")
			r.sidecarIn(limited).AwaitOutput(t, "limit_reached", "--max-flows")
			limited.AwaitProbe(t, "/readyz", http.StatusOK)
			expectStreamsIntact(t, open...)
			open[0].close()
			r.await(t)
			r.kill()
		}
	})
}

func TestRunningOutOfDescriptorsEndsNoListener(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const limit = 48
		r := newStreamRig(t, c)
		for _, limited := range r.pods() {
			r.run(t, "--hold=1h")
			r.await(t)
			sidecar := r.sidecarIn(limited)
			check(t, unix.Prlimit(sidecar.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
			var open []streamEnds
			for refused := 0; refused < 10; {
				switch ends, err := r.connect(t, streamBySidecar); {
				case err == nil && len(open) < limit:
					open = append(open, ends)
				case errors.Is(err, syscall.ECONNRESET):
					refused++
				default:
					t.Fatalf("with %d streams open, one more got the error %v, want a reset", len(open), err)
				}
			}
			waiting := []interface{ Close() error }{limited.Dial(t, "127.0.0.1:53"), limited.Dial(t, "127.0.0.1:12496")}
			limited.Query(t, "udp", cluster.PublicHost, dns.TypeA)
			expectStreamsIntact(t, open...)
			sidecar.AwaitOutput(t, "too many open files")
			for _, ends := range open {
				ends.close()
			}
			for _, conn := range waiting {
				check(t, conn.Close())
			}
			r.await(t)
			limited.Query(t, "tcp", cluster.PublicHost, dns.TypeA)
			limited.Resolve(t, cluster.PublicHost)
			expectLimitCounted(t, limited, "descriptors")
			r.kill()
		}
	})
}

func TestDNSQueriesPastTheLimitAreRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		sidecar := pod.Up(t)
		c.Break(t, cluster.WorkloadDNS(), cluster.Dropped)
		conn, sent := &dns.Conn{Conn: pod.DialUDP(t, "127.0.0.1:53")}, 0
		harness.Eventually(t, "a refusal", func() error {
			for range dnsproxy.MaxInFlight / 8 {
				sent++
				check(t, conn.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.example.test.", sent), dns.TypeA)))
			}
			check(t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
			for {
				if reply, err := conn.ReadMsg(); err != nil || reply.Rcode == dns.RcodeRefused {
					return err
				}
			}
		})
		if sent <= dnsproxy.MaxInFlight {
			t.Errorf("a query was refused after only %d", sent)
		}
		pod.ExpectAnswer(t, "gateway.ziti:80")
		expectLimitCounted(t, pod, "dns")
		sidecar.AwaitOutput(t, "limit_reached")
		c.Heal(t, cluster.WorkloadDNS())
		awaitLookup(t, pod, cluster.PublicHost)
	})
}

func TestWildcardNamesPastThePoolAreRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const addresses = 256
		c.AddGateway(t)
		c.PutServices(t, harness.HostedByRouter("wide", harness.Intercept("tcp", "*.wide.test", 80),
			harness.Host("tcp", c.Serve(t, harness.AnyPort, harness.Reply(harness.Answer)))))
		pod := c.NewPod(t, harness.PodOptions{})
		sidecar := pod.Up(t, "--pool=100.64.0.0/24")
		for i := range addresses {
			pod.Query(t, "udp", fmt.Sprintf("n%d.wide.test", i), dns.TypeA)
		}
		if reply := pod.Query(t, "udp", "more.wide.test", dns.TypeA); reply.Rcode != dns.RcodeServerFailure {
			t.Errorf("one more name got:\n%s", reply)
		}
		expectLimitCounted(t, pod, "names")
		sidecar.AwaitOutput(t, "limit_reached")
		pod.ExpectAnswer(t, "n0.wide.test:80")
		pod.ExpectAnswer(t, "gateway.ziti:80")
	})
}

func TestOversizedFilesAreRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		huge := func(name string) string { // sparse, and more than any machine could read in
			path := pod.WriteFile(t, name, "")
			check(t, os.Truncate(path, 1<<40))
			return path
		}
		for _, args := range [][]string{
			{"run", "--identity", huge("identity")},
			{"enroll", "--identity-basename=other", "--jwt", huge("token")},
			{"run", "--resolv-conf", huge("resolv.conf")},
		} {
			path, process := args[len(args)-1], pod.Sidecar(t, args...)
			if code := process.Wait(t); code != exitConfig && code != exitIdentity || !strings.Contains(process.Stderr(), path+" is larger than the limit") {
				t.Errorf("%s exited with %d, and must name the file and its limit", args, code)
			}
		}

		// The journal is only a memory of addresses, which the sidecar can do without.
		journal := huge("agent.addresses")
		pod.Sidecar(t, "run").AwaitOutput(t, journal)
		pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
	})
}
