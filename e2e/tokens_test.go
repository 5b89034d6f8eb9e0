//go:build linux

package e2e

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

// withEachTokenKind runs a test with OIDC and with legacy sessions.
func withEachTokenKind(t *testing.T, options harness.Options, test func(*testing.T, *harness.Cluster)) {
	t.Parallel()
	for login, legacy := range map[string]bool{"oidc": false, "legacy": true} {
		options.Legacy = legacy
		t.Run(login, func(t *testing.T) { harness.Run(t, options, test) })
	}
}

func TestTokensAreRefreshedEarlyWithStreamsIntact(t *testing.T) {
	withEachTokenKind(t, harness.Options{AccessTokenLife: 6 * time.Second}, func(t *testing.T, c *harness.Cluster) {
		// With no polls, nothing but a refresh keeps a session alive.
		r := upStreamRig(t, c, "--service-poll-rate=0")
		busy, idle := r.openEach(t), r.openEach(t)
		life := c.Options.AccessTokenLife
		for end := time.Now().Add(life + min(life, 15*time.Second)); time.Now().Before(end); time.Sleep(life / 20) {
			expectStreamsIntact(t, busy...)
			for service := range r.services {
				check(t, r.request(t, service))
			}
		}
		expectStreamsIntact(t, idle...)
		for _, sidecar := range []*harness.Process{r.dialing, r.hosting} {
			if output := sidecar.Output(); strings.Contains(output, "logging in again") || strings.Contains(output, "router down") {
				t.Error("a session or a router was lost")
			}
		}
		expectNoAdvertisedDials(t, c)
	})
}

func TestRecoveryFromAPausePastTheTokensLife(t *testing.T) {
	const life = 5 * time.Second
	withEachTokenKind(t, harness.Options{AccessTokenLife: life, RefreshTokenLife: life}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		r.dialing.Send(t, syscall.SIGSTOP)
		r.hosting.Send(t, syscall.SIGSTOP)
		time.Sleep(c.Options.AccessTokenLife * 5 / 4)
		r.dialing.Send(t, syscall.SIGCONT)
		r.hosting.Send(t, syscall.SIGCONT)
		r.awaitRepair(t, "a pause past the token's life")
		for _, ends := range open {
			// The backend speaks, since it is the application whose view is promised.
			ends.allow(harness.WaitTimeout)
			_, _ = ends.backend.Write([]byte{0})
			if _, err := ends.app.Read([]byte{0}); err != nil && !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("a stream from before the pause neither works nor was reset: %v", err)
			}
		}
		expectNewServiceWorks(t, r)
	})
}

func TestRecoveryFromSessionsThatTheControllerEnds(t *testing.T) {
	t.Parallel()
	for login, options := range map[string]harness.Options{"oidc": {NeedsTestnet: "a way to end an OIDC session"}, "legacy": {Legacy: true}} {
		t.Run(login, func(t *testing.T) {
			harness.Run(t, options, func(t *testing.T, c *harness.Cluster) {
				r := upStreamRig(t, c, "--service-poll-rate=0")
				for range 3 {
					open := r.openEach(t)
					for _, pod := range r.pods() {
						c.EndSessions(t, pod.Identity.ID)
					}
					for _, ends := range open {
						expectStreamReset(t, "the application", ends.app)
					}
					r.awaitRepair(t, "ended sessions")
				}
			})
		})
	}
}

// A member of a cluster may not have heard yet of an identity, or of its session, that another member made.
func TestRecoveryFromA401JustAfterEnrolling(t *testing.T) {
	withEachTokenKind(t, harness.Options{NeedsTestnet: "hooks on the API"}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		for what, paths := range map[string][]string{"login": {"/authenticate", "/oidc/login/cert"}, "session": {"/services"}} {
			const refusals = 4
			var asked atomic.Int32
			repaired := make(chan time.Time, 1)
			c.Testnet(t).SetHook(func(w http.ResponseWriter, r *http.Request, api http.Handler) {
				for _, path := range paths {
					if !strings.HasSuffix(r.URL.Path, path) {
						continue
					}
					if count := asked.Add(1); count <= refusals {
						w.WriteHeader(http.StatusUnauthorized)
						if count == refusals {
							repaired <- time.Now()
						}
						return
					}
				}
				api.ServeHTTP(w, r)
			})
			pod := c.NewPod(t, harness.PodOptions{})
			sidecar := pod.Sidecar(t, "run")
			last := harness.Receive(t, "the last 401", repaired)
			pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
			t.Logf("after 401s to the %s: dialling worked in %s", what, time.Since(last).Round(time.Millisecond))
			sidecar.Terminate(t)
		}
	})
}
