//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// awaitStoredControllers waits until the ztAPIs of a pod's identity name every controller.
func awaitStoredControllers(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
	t.Helper()
	harness.Eventually(t, "all controllers in the identity file", func() error {
		var file struct{ ZtAPIs []string }
		check(t, json.Unmarshal(readIdentity(t, pod), &file))
		for i := range c.Options.Controllers {
			if host := cluster.Controller(i).Host(); !strings.Contains(strings.Join(file.ZtAPIs, " "), "//"+host+":") {
				return fmt.Errorf("ztAPIs is %q, without %s", file.ZtAPIs, host)
			}
		}
		return nil
	})
}

// setZtAPIs makes the ztAPIs of a pod's identity the given controllers, behind the ingress.
func setZtAPIs(t *testing.T, pod *harness.Pod, controllers ...int) {
	t.Helper()
	var file map[string]any
	check(t, json.Unmarshal(readIdentity(t, pod), &file))
	var apis []string
	for _, i := range controllers {
		apis = append(apis, "https://"+cluster.Controller(i).Host()+":443/edge/client/v1")
	}
	file["ztAPIs"] = apis
	content, err := json.Marshal(file)
	check(t, err)
	check(t, os.WriteFile(pod.IdentityFile(), content, 0o600))
}

func TestFailoverToAControllerInZtAPIs(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := newStreamRig(t, c)
		for _, pod := range r.pods() {
			setZtAPIs(t, pod, 0, 1)
		}
		c.Stop(cluster.Controller(0))
		r.run(t)
		r.awaitRepair(t, "a start with the first controller down")
		open := r.openEach(t)
		c.Start(t, cluster.Controller(0))
		c.Stop(cluster.Controller(1))
		expectNewServiceWorks(t, r)
		expectStreamsIntact(t, open...)
		expectNoAdvertisedDials(t, c)
	})
}

func TestAPodEnrolledByTokenStartsWhileTheFirstControllerIsDown(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := newStreamRig(t, c)
		c.Stop(cluster.Controller(0))
		r.run(t)
		r.awaitRepair(t, "a first start with the first controller down")
		expectNoAdvertisedDials(t, c)
	})
}

// upWithDiscoveredControllers runs a rig whose identities name only the first controller, until it knows the others.
func upWithDiscoveredControllers(t *testing.T, c *harness.Cluster) *streamRig {
	t.Helper()
	r := newStreamRig(t, c)
	for _, pod := range r.pods() {
		setZtAPIs(t, pod)
	}
	r.run(t)
	for _, pod := range r.pods() {
		awaitStoredControllers(t, c, pod)
	}
	r.await(t)
	return r
}

func TestAPodStartsWithAControllerThatItsLastRunDiscovered(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := upWithDiscoveredControllers(t, c)
		r.kill()
		c.Stop(cluster.Controller(0))
		r.run(t)
		r.awaitRepair(t, "a second start with the first controller down")
		expectNoAdvertisedDials(t, c)
	})
}

func TestFailoverToADiscoveredController(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := upWithDiscoveredControllers(t, c)
		open := r.openEach(t)
		c.Stop(cluster.Controller(0))
		expectNewServiceWorks(t, r)
		expectStreamsIntact(t, open...)
		if !harness.Real() { // a real controller cannot end an OIDC session
			for _, pod := range r.pods() {
				c.EndSessions(t, pod.Identity.ID)
			}
			expectStreamReset(t, "a stream of the ended session", open[0].app)
			r.awaitRepair(t, "a new login with the first controller down")
		}
		expectNoAdvertisedDials(t, c)
	})
}

func TestFailoverBetweenRoutersFailsNoNewRequest(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		for _, f := range []recoveryFault{{hop: cluster.Router(0)}, {hop: cluster.Router(1)}, {cluster.Router(0), cluster.Dropped}, {cluster.Router(1), cluster.Dropped}} {
			r.dialer.AwaitMetric(t, "ziti_sidecar_routers_up", 2)
			r.host.AwaitMetric(t, "ziti_sidecar_routers_up", 2)
			r.host.AwaitMetric(t, `ziti_sidecar_terminators{service="by-sidecar"}`, 2)
			f.inject(t, c, func() {
				for _, service := range []string{streamByRouter, streamBySidecar} {
					began := time.Now()
					for range 3 {
						check(t, r.request(t, service))
					}
					t.Logf("after %s (number %d of 2): 3 requests to %s took %s", f, f.hop.Index+1, service, time.Since(began).Round(time.Millisecond))
				}
				for _, pod := range r.pods() {
					pod.AwaitProbe(t, "/readyz", http.StatusOK)
				}
			})
		}
	})
}
