//go:build linux

package e2e

import (
	"net/http"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// Each broken hop is named by /readyz and by wait, and once it heals the pod becomes ready with no restart.
func TestBrokenHopIsNamedUntilItHeals(t *testing.T) {
	for name, broken := range map[string]struct {
		hop           cluster.Hop
		fault         cluster.Fault
		reason, where string
	}{
		"ingress refuses":     {cluster.Ingress(), cluster.Refused, "controller_unreachable", "198.51.100.30:443"},
		"ingress drops":       {cluster.Ingress(), cluster.Dropped, "controller_unreachable", "198.51.100.30:443"},
		"ingress has no name": {cluster.Ingress(), cluster.Unresolvable, "controller_unreachable", cluster.IngressService},
		"no SNI route":        {cluster.Ingress(), cluster.NoSNIRoute, "controller_tls", "198.51.100.30:443"},
		"wrong CA":            {cluster.Ingress(), cluster.WrongCA, "controller_tls", "198.51.100.30:443"},
		"router refuses":      {cluster.Router(0), cluster.Refused, "router_unreachable", "198.51.100.40:2496"},
		"router drops":        {cluster.Router(0), cluster.Dropped, "router_unreachable", "198.51.100.40:2496"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
				c.AddGateway(t)
				pod := c.NewPod(t, harness.PodOptions{})
				pod.Enroll(t)
				c.Break(t, broken.hop, broken.fault)
				pod.Sidecar(t, "run")
				pod.AwaitProbe(t, "/livez", http.StatusOK)
				pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, broken.reason, broken.where)
				pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti").ExpectFailure(t, exitUnderlay, broken.reason, broken.where)

				c.Heal(t, broken.hop)
				pod.AwaitProbe(t, "/readyz", http.StatusOK)
				pod.ExpectAnswer(t, "gateway.ziti:443")
			})
		})
	}
}

func TestRequiredNameHoldsReadiness(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		pod.Sidecar(t, "run", "--require", "gateway.ziti")
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "gateway.ziti")
		c.AddGateway(t)
		pod.AwaitProbe(t, "/readyz", http.StatusOK)
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func TestProbesAnswerTheKubelet(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		for _, path := range []string{"/livez", "/readyz"} {
			response, err := (&http.Client{Timeout: harness.WaitTimeout}).Get("http://" + pod.IPv4.String() + ":12496" + path)
			check(t, err)
			check(t, response.Body.Close())
			if response.StatusCode != http.StatusOK {
				t.Errorf("%s: %s", path, response.Status)
			}
		}
	})
}
