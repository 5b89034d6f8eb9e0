//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// setRecoveryAPIs makes the ztAPIs of a pod's identity the given controllers, behind the ingress.
func setRecoveryAPIs(t *testing.T, pod *harness.Pod, controllers ...int) {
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
			setRecoveryAPIs(t, pod, 0, 1)
		}
		c.Stop(cluster.Controller(0))
		r.run(t)
		r.awaitRepair(t, "a start with the first controller down")
		open := r.openEach(t)
		c.Start(t, cluster.Controller(0))
		c.Stop(cluster.Controller(1))
		expectRecoveredToFollowChanges(t, r)
		expectStreamsIntact(t, open...)
		if count := c.RefusedAdvertisedDials(t); count != 0 {
			t.Errorf("%d dials to the advertised port", count)
		}
	})
}

func TestFailoverToADiscoveredController(t *testing.T) {
	harness.Run(t, harness.Options{Controllers: 2, NeedsTestnet: "hooks on the API"}, func(t *testing.T, c *harness.Cluster) {
		r, listed := newStreamRig(t, c), make(chan bool, 100)
		for _, pod := range r.pods() {
			setRecoveryAPIs(t, pod)
		}
		c.Testnet(t).SetHook(func(w http.ResponseWriter, request *http.Request, api http.Handler) {
			if api.ServeHTTP(w, request); strings.HasSuffix(request.URL.Path, "/controllers") {
				listed <- true
			}
		})
		r.run(t)
		for range r.pods() {
			harness.Receive(t, "a request for the list of controllers", listed)
		}
		r.await(t)
		open := r.openEach(t)
		c.Stop(cluster.Controller(0))
		expectRecoveredToFollowChanges(t, r)
		for _, pod := range r.pods() { // a whole login, too, works at the other controller
			c.EndSessions(t, pod.Identity.ID)
		}
		expectStreamReset(t, "a stream of the ended session", open[0].app)
		r.awaitRepair(t, "ended sessions with the first controller down")
		if count := c.RefusedAdvertisedDials(t); count != 0 {
			t.Errorf("%d dials to the advertised port", count)
		}
	})
}

func TestFailoverBetweenRoutersFailsNoNewRequest(t *testing.T) {
	harness.Run(t, harness.HA(), func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		for _, f := range []recoveryFault{{hop: cluster.Router(0)}, {hop: cluster.Router(1)}, {cluster.Router(0), cluster.Dropped}, {cluster.Router(1), cluster.Dropped}} {
			r.dialer.AwaitMetric(t, "ziti_sidecar_routers_up", 2)
			r.host.AwaitMetric(t, "ziti_sidecar_routers_up", 2)
			r.host.AwaitMetric(t, `ziti_sidecar_terminators{service="by-sidecar"}`, 2)
			f.last(t, c, func() {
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
