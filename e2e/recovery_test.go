//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// recoveryOutage is long enough for the quick retries to reach their longest pause.
const recoveryOutage = 2 * time.Second

// recoveryFault is a hop that is broken, or with Healthy one whose process has ended.
type recoveryFault struct {
	hop   cluster.Hop
	fault cluster.Fault
}

func (f recoveryFault) String() string {
	if f.fault == cluster.Healthy {
		return fmt.Sprint(f.hop.Kind, " stopped")
	}
	return fmt.Sprint(f.hop.Kind, " ", f.fault)
}

// inject brings the fault about, calls during, and repairs the fault after the outage.
func (f recoveryFault) inject(t *testing.T, c *harness.Cluster, during func()) {
	t.Helper()
	repair := func() { c.Heal(t, f.hop) }
	c.Break(t, f.hop, f.fault)
	if f.fault == cluster.Healthy {
		c.Stop(f.hop)
		repair = func() { c.Start(t, f.hop) }
	}
	over := time.After(recoveryOutage + rand.N(time.Second)) // out of step with the sidecar's timeouts
	during()
	<-over
	repair()
}

func recoveryFaults(hops ...cluster.Hop) (faults []recoveryFault) {
	for _, hop := range hops {
		faults = append(faults, recoveryFault{hop, cluster.Refused}, recoveryFault{hop, cluster.Dropped})
	}
	return faults
}

func TestRecoveryFromAHopThatIsDownAtStart(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := newStreamRig(t, c)
		faults := recoveryFaults(cluster.Ingress(), cluster.Router(0), cluster.ClusterDNS(), cluster.WorkloadDNS())
		for _, f := range append(faults, recoveryFault{hop: cluster.Router(0)}, recoveryFault{hop: cluster.Controller(0)}) {
			f.inject(t, c, func() {
				r.run(t)
				for _, pod := range r.pods() {
					pod.AwaitProbe(t, "/livez", http.StatusOK)
					pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable)
				}
			})
			r.awaitRepair(t, f.String()+" at start")
			r.dialing.Terminate(t)
			r.hosting.Terminate(t)
		}
	})
}

func TestControllerOutageLeavesPodsReadyAndStreamsIntact(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		for _, f := range append(recoveryFaults(cluster.Ingress()), recoveryFault{hop: cluster.Ingress()}, recoveryFault{hop: cluster.Controller(0)}) {
			f.inject(t, c, func() {
				for _, pod := range r.pods() {
					pod.AwaitMetric(t, "ziti_sidecar_controller_up", 0)
					if status, body, err := pod.Probe("/readyz"); status != http.StatusOK {
						t.Errorf("%s: /readyz is %d with %q: %v", f, status, body, err)
					}
				}
				expectStreamsIntact(t, open...)
				if f.hop == cluster.Ingress() { // the routers still have their controller
					r.openEach(t)
				}
			})
			r.awaitRepair(t, f.String())
		}
		expectStreamsIntact(t, open...)
	})
}

func TestRecoveryFromAChangedClusterIP(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		c.MoveIngress(t)
		moved := time.Now()
		expectNewServiceWorks(t, r)
		t.Logf("after a changed ClusterIP: a new service worked in %s, polls included", time.Since(moved).Round(time.Millisecond))
		for _, pod := range r.pods() {
			pod.Sidecar(t, "status").ExpectExit(t, 0, "via "+c.Address(cluster.Ingress()))
		}
		expectStreamsIntact(t, open...)
	})
}

// expectNewServiceWorks adds a service, which both sidecars need the controller to learn of, dial and host.
func expectNewServiceWorks(t *testing.T, r *streamRig) {
	t.Helper()
	const name = "later"
	r.PutServices(t, r.hostedIn(t, r.host, name))
	harness.Eventually(t, "a new service", func() error { return r.request(t, name) })
}

func TestRecoveryFromALostRouter(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		for _, f := range append(recoveryFaults(cluster.Router(0)), recoveryFault{hop: cluster.Router(0)}) {
			ends := r.open(t, streamBySidecar)
			f.inject(t, c, func() {
				// Each sidecar learns of the fault when it next sends.
				_, _ = ends.app.Write([]byte{0})
				_, _ = ends.backend.Write([]byte{0})
				for _, pod := range r.pods() {
					pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "router_unreachable")
				}
			})
			r.awaitRepair(t, f.String())
		}
	})
}

func TestRecoveryFromALostDNSUpstream(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		for _, f := range recoveryFaults(cluster.WorkloadDNS()) {
			f.inject(t, c, func() {
				r.openEach(t)
				if ip, err := r.dialer.Lookup(t.Context(), cluster.PublicHost); err == nil || !strings.Contains(err.Error(), "SERVFAIL") {
					t.Errorf("%s: a public name gave %s and %v, want SERVFAIL", f, ip, err)
				}
				c.Stop(cluster.Router(0)) // so that its name is needed again
				c.Start(t, cluster.Router(0))
			})
			r.awaitRepair(t, f.String()+" during a router restart")
			r.dialer.Resolve(t, cluster.PublicHost)
		}
	})
}

func TestRouterRestartFailsNoNewRequest(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c, "--hold=40s")
		results, pending := make(chan error, 100), 0
		recoveryFault{hop: cluster.Router(0)}.inject(t, c, func() {
			for range 5 {
				for service := range r.services {
					pending++
					go func() { results <- r.request(t, service) }()
				}
				time.Sleep(recoveryOutage / 5)
			}
		})
		repaired := time.Now()
		for range pending {
			if err := harness.Receive(t, "a held request", results); err != nil {
				t.Errorf("a held request failed: %v", err)
			}
		}
		t.Logf("after a router restart: the last held request worked in %s", time.Since(repaired).Round(time.Millisecond))
	})
}

func TestHeldConnectionIsResetWhenTheHoldEnds(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, "--hold=1s")
		pod.ExpectAnswer(t, "gateway.ziti:80")
		c.Stop(cluster.Router(0))
		began := time.Now()
		expectStreamRefused(t, pod, "gateway.ziti:80")
		if held := time.Since(began); held < time.Second {
			t.Errorf("it was held for only %s", held)
		}
		pod.AwaitMetric(t, `ziti_sidecar_dials_total{result="router_unreachable",service="gateway"}`, 1)
	})
}

func TestConnectionsAreHeldThroughAControllerRestart(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, "--hold=44s")
		pod.ExpectAnswer(t, "gateway.ziti:80")
		c.Stop(cluster.Controller(0))
		const requests = 8
		results := make(chan error, requests)
		for i := range requests {
			if i == requests/2 {
				c.Start(t, cluster.Controller(0))
			}
			go func() { results <- pod.Answers("gateway.ziti:80", harness.Answer) }()
			time.Sleep(500 * time.Millisecond)
		}
		for range requests {
			check(t, harness.Receive(t, "a held request", results))
		}
	})
}

func TestAWokenSidecarResetsTheStreamsThatDiedMeanwhile(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		ends := r.open(t, streamByRouter)
		r.dialing.Send(t, syscall.SIGSTOP)
		r.dialing.Send(t, syscall.SIGCONT)
		r.dialing.AwaitOutput(t, "woke from a pause")
		expectStreamsIntact(t, r.open(t, streamByRouter), ends)

		r.dialing.Send(t, syscall.SIGSTOP)
		c.Break(t, cluster.Router(0), cluster.Dropped)
		r.dialing.Send(t, syscall.SIGCONT)
		expectStreamReset(t, "the application", ends.app)
		r.dialing.AwaitOutput(t, "no answer after a pause")
		c.Heal(t, cluster.Router(0))
		r.awaitRepair(t, "a pause")
	})
}
