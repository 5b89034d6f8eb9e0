//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestWaitNamesWhatTheOverlayLacks(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		gateway := c.AddGateway(t)
		at := func(name string) string { return harness.Intercept("tcp", name+".ziti", 80) }
		forbidden := harness.HostedByRouter("forbidden", at("forbidden"), gateway.Configs["host.v1"])
		unrouted := harness.HostedByNobody("unrouted", at("unrouted"))
		forbidden.Dialers, unrouted.NoRouter = nil, true
		c.PutServices(t, forbidden, unrouted, harness.HostedByNobody("orphan", at("orphan")),
			harness.HostedByRouter("dead", at("dead"), harness.Host("tcp", netip.MustParseAddrPort("127.0.0.1:1"))))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)

		cases := map[string][]string{
			"forbidden.ziti:80": {"no_service"},
			"gateway.ziti:8080": {"wrong_port", "80", "443"},
			"unrouted.ziti:80":  {"no_router"},
			"orphan.ziti:80":    {"no_host", "service orphan"},
			"dead.ziti:80":      {"backend_failed", "refused"},
		}
		waits := map[string]*harness.Process{}
		for target := range cases {
			waits[target] = pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti:443", target)
		}
		for target, want := range cases {
			waits[target].ExpectFailure(t, exitOverlay, want[0], append(want[1:], target)...)
		}
	})
}

func TestWaitNamesWhatThePodLacks(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		absent := c.NewPod(t, harness.PodOptions{}).Sidecar(t, "wait", shortTimeout, "gateway.ziti")
		bypassed := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: "nameserver 198.51.100.53\nnameserver 127.0.0.1\n"}})
		bypassed.Up(t)
		bypassed.Sidecar(t, "wait", shortTimeout, "gateway.ziti").ExpectFailure(t, exitPod, "resolver_bypassed", "resolv.conf")
		absent.ExpectFailure(t, exitPod, "sidecar_absent", "12496")
	})
}

func TestWaitNamesADeletedIdentity(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		c.DeleteIdentity(t, pod.Identity.ID)
		pod.Sidecar(t, "run")
		pod.Sidecar(t, "wait", shortTimeout).ExpectFailure(t, exitIdentity, "identity_rejected")
	})
}

// wait starts before the sidecar and the service, has no identity, variable or capability, and becomes its command.
func TestWaitOutlastsTheStartAndBecomesItsCommand(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		wait := applicationIn(pod).Sidecar(t, "wait", "gateway.ziti", "--", "/bin/sh", "-c", "echo started; exit 42")
		pod.Up(t)
		if !wait.Running() {
			t.Fatal("wait ended before there was a service")
		}
		c.AddGateway(t)
		wait.ExpectExit(t, 42, "started")
	})
}
