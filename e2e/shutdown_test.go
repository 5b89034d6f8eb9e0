//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// kernelState lists what a sidecar may add to a pod: tables, chains with their numbers of rules, and routing.
func kernelState(t *testing.T, pod *harness.Pod) (state []string) {
	t.Helper()
	check(t, pod.Do(func() error {
		conn := new(nftables.Conn)
		chains, err := conn.ListChains()
		if err != nil {
			return err
		}
		for _, chain := range chains {
			rules, err := conn.GetRules(chain.Table, chain)
			if err != nil {
				return err
			}
			name, _, _ := strings.Cut(chain.Name, "_") // without its generation
			state = append(state, fmt.Sprint("chain ", chain.Table.Name, " ", name, " ", len(rules)))
		}
		rules, err := netlink.RuleList(netlink.FAMILY_V4)
		if err != nil {
			return err
		}
		routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, new(netlink.Route), netlink.RT_FILTER_TABLE)
		state = append(state, fmt.Sprint(rules), fmt.Sprint(routes))
		return err
	}))
	slices.Sort(state)
	return state
}

func TestAfterACrashTrafficFailsClosedAndARestartTakesOver(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const public = cluster.PublicIPv4 + ":80"
		var leaks atomic.Int32
		c.Serve(t, public, func(*net.TCPConn) { leaks.Add(1) })
		c.PutServices(t, harness.HostedByRouter("wide", harness.Intercept("tcp", "*.wide.test,"+cluster.PublicIPv4, 80),
			harness.Host("tcp", c.Serve(t, harness.AnyPort, harness.Reply(harness.Answer)))))
		pod := c.NewPod(t, harness.PodOptions{})
		sidecar := pod.Up(t)
		remembered, state := pod.Resolve(t, "some.wide.test").String()+":80", kernelState(t, pod)
		try := func(address string) error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			_, _, err := pod.Get(ctx, "http://"+address+"/")
			return err
		}
		for range 3 {
			sidecar.Kill()
			if try(public) == nil || try(remembered) == nil {
				t.Error("a request worked with no sidecar")
			}
			sidecar = pod.Sidecar(t, "run")
			harness.Eventually(t, "a dial", func() error {
				for range 10 { // these look for a gap in the rules
					_ = try(public)
				}
				_, err := pod.Metric(`ziti_sidecar_dials_total{result="ok",service="wide"}`)
				return err
			})
			pod.ExpectAnswer(t, public)
			pod.ExpectAnswer(t, remembered)
			if now := kernelState(t, pod); !slices.Equal(now, state) {
				t.Errorf("after a restart the pod has\n%q, and before it had\n%q", now, state)
			}
		}
		if leaks.Load() > 0 {
			t.Errorf("%d connections went around the overlay", leaks.Load())
		}
	})
}

func TestCleanExitLeavesRulesOnlyInAPod(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		clean := kernelState(t, pod)
		pod.Up(t).Terminate(t)
		if slices.Equal(kernelState(t, pod), clean) {
			t.Error("in a pod, the rules must outlive the sidecar")
		}
		pod.Unset("KUBERNETES_SERVICE_HOST")
		pod.Up(t).Terminate(t)
		if left := kernelState(t, pod); !slices.Equal(left, clean) {
			t.Errorf("a clean exit left\n%q, want\n%q", left, clean)
		}
	})
}

func TestDrainKeepsServingAndEndsWithTheLastFlow(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const size = 4 << 20
		r := upStreamRig(t, c, "--drain=1h")
		last := r.open(t, streamBySidecar)
		r.dialing.Send(t, syscall.SIGTERM)
		r.dialer.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "draining")
		r.dialer.AwaitProbe(t, "/livez", http.StatusOK)
		r.dialer.Resolve(t, cluster.PublicHost)
		for service := range r.services {
			check(t, r.request(t, service))
		}

		r.hosting.Send(t, syscall.SIGTERM)
		harness.Eventually(t, "a draining host to unbind", func() error {
			if left := c.Terminators(t, streamBySidecar); len(left) > 0 {
				return fmt.Errorf("it has %v", left)
			}
			return nil
		})
		expectStreamsIntact(t, last)

		// The application reads slowly what is still on its way when the flow ends.
		check(t, last.app.CloseWrite())
		sendStream(last.backend, size)
		expectStreamWhole(t, last.app, size, 20*time.Millisecond)
		r.dialing.ExpectExit(t, 0)
		r.hosting.ExpectExit(t, 0)
	})
}

func TestEndOfTheDrainIsAReset(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := newStreamRig(t, c)
		for _, drains := range []**harness.Process{&r.dialing, &r.hosting} {
			r.run(t, "--drain=1s")
			r.await(t)
			idle, stalled := r.open(t, streamBySidecar), r.open(t, streamBySidecar)
			sendStream(stalled.backend, 1<<40)
			began := time.Now()
			(*drains).Terminate(t)
			if took := time.Since(began); took < time.Second {
				t.Errorf("the drain lasted only %s", took)
			}
			expectStreamReset(t, "an idle application", idle.app)
			expectStreamReset(t, "its backend", idle.backend)
			expectStreamReset(t, "an application that did not read", stalled.app)
			r.kill()
		}
	})
}

func TestSIGTERMEndsASidecarThatIsNotReady(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		for _, hop := range []cluster.Hop{cluster.Controller(0), cluster.Ingress(), cluster.Router(0)} {
			c.Break(t, hop, cluster.Dropped)
			sidecar := pod.Sidecar(t, "run", "--drain=1h")
			pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "_unreachable")
			sidecar.Terminate(t)
			c.Heal(t, hop)
			pod.Enroll(t)
		}
	})
}

func TestDeletedIdentityFailsReadiness(t *testing.T) {
	withEachTokenKind(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		c.DeleteIdentity(t, r.dialer.Identity.ID)
		r.dialer.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "identity_rejected", r.dialer.Identity.ID)
		r.dialer.AwaitProbe(t, "/livez", http.StatusOK)
		r.dialer.Sidecar(t, "wait", "--timeout=2s").ExpectFailure(t, exitIdentity, "identity_rejected")
		expectStreamRefused(t, r.dialer, streamByRouter+".ziti:80")
		for _, ends := range open {
			expectStreamReset(t, "an application of the deleted identity", ends.app)
		}
	})
}

func TestPoolThatOverlapsTheClusterIsRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: "nameserver 127.0.0.1\nnameserver 192.0.2.53\n"}})
		pod.Enroll(t)
		clean := kernelState(t, pod)
		for pool, texts := range map[string][]string{
			"203.0.113.0/24":   {pod.IPv4.String(), "own address"},
			"198.51.100.48/28": {"198.51.100.53", "WORKLOAD_DNS_UPSTREAM"},
			"192.0.2.0/24":     {"192.0.2.53", "resolv.conf"},
			"198.51.100.16/28": {"198.51.100.30", "controller"},
		} {
			pod.Sidecar(t, "run", "--pool", pool).ExpectFailure(t, exitPod, "pool_overlap", append(texts, "--pool")...)
			if left := kernelState(t, pod); !slices.Equal(left, clean) {
				t.Fatalf("the refused pool %s left rules that take the cluster's traffic: %q", pool, left)
			}
		}
	})
}
