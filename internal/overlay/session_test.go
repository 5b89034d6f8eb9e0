package overlay

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

func withMinuteTokens() worldOptions {
	return worldOptions{Config: testnet.Config{AccessTokenLife: time.Minute}}
}

func TestFlowsOutliveRefreshesThroughARouterWhoseClockIsBehind(t *testing.T) {
	inWorld(t, withMinuteTokens(), func(t *testing.T, w *world) {
		p := w.echoPod()
		flow := p.open()
		w.SetQuirks(0, testnet.Quirks{ClockBehind: 10 * time.Second})
		if got := w.loadDuring(10 * time.Minute); got.count("/oauth/token") < 19 || got.routerDials > 0 {
			t.Errorf("%d refreshes, %d router dials", got.count("/oauth/token"), got.routerDials)
		}
		check(t, exchange(flow))
	})
}

func TestFlowsOutliveABurstOf401s(t *testing.T) {
	for name, pathEnd := range map[string]string{"to everything": "", "to polls": "/service-updates"} {
		t.Run(name, func(t *testing.T) {
			withEachLogin(t, withMinuteTokens(), func(t *testing.T, w *world) {
				p := w.echoPod()
				flow := p.open()
				w.refuse(pathEnd, http.StatusUnauthorized)
				p.Refresh()
				if got := w.loadDuring(4 * time.Second); len(got.requests) < 4 {
					t.Errorf("only %v were refused", got.requests)
				}
				w.refuse("", 0)
				time.Sleep(10 * time.Minute)
				check(t, exchange(flow))
				check(t, p.blocker())
				p.openWithin(0)
			})
		})
	}
}

func TestALastingRejectionClosesFlowsAndEndsReadiness(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.echoPod()
		flow := p.open()
		w.setAnswer(func(reply http.ResponseWriter, r *http.Request) bool { // as on 1.6, whose routers keep the connection
			refused := !strings.HasSuffix(r.URL.Path, "/version")
			if refused {
				reply.WriteHeader(http.StatusUnauthorized)
			}
			return refused
		})
		time.Sleep(5 * time.Second)
		wantFault(t, p.blocker(), fault.IdentityRejected)
		time.Sleep(20 * time.Second)
		if exchange(flow) == nil || !p.Rejected() {
			t.Error("the flow goes on, or the identity does not count as rejected")
		}
		_, err := p.dial(hold)
		wantFault(t, err, fault.IdentityRejected)
	})
}

func TestAServerErrorAfterTwo401sCausesNoMoreLogins(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p, polls := w.pod("dials"), 0
		w.setAnswer(func(reply http.ResponseWriter, r *http.Request) bool {
			if !strings.HasSuffix(r.URL.Path, "/service-updates") {
				return false
			}
			polls++
			reply.WriteHeader(map[bool]int{true: http.StatusUnauthorized, false: http.StatusInternalServerError}[polls <= 2])
			return true
		})
		if logins := w.loadDuring(5 * time.Minute).count("/oidc/authorize"); logins != 1 {
			t.Errorf("%d logins", logins)
		}
		wantFault(t, p.degraded(), fault.ControllerUnreachable, "500")
	})
}

func TestAServerErrorAtARefreshEndsTheSessionOnlyWithItsToken(t *testing.T) {
	inWorld(t, withMinuteTokens(), func(t *testing.T, w *world) {
		p := w.echoPod()
		w.setAnswer(func(reply http.ResponseWriter, r *http.Request) bool {
			if r.Header.Get("Authorization") == "" || !strings.HasSuffix(r.URL.Path, "/oauth/token") { // only a refresh has the header
				return false
			}
			reply.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(reply, `{"error":"server_error"}`)
			return true
		})
		if got := w.loadDuring(55 * time.Second); got.count("/oidc/authorize") > 0 || got.count("/oauth/token") < 3 {
			t.Errorf("while the token lasts: %v", got.requests)
		}
		time.Sleep(5 * time.Second)
		p.openWithin(time.Second)
	})
}

func TestAnExpiredTokenIsNotOfferedAndEndsReadiness(t *testing.T) {
	inWorld(t, withMinuteTokens(), func(t *testing.T, w *world) {
		p := w.echoPod()
		w.refuse("", http.StatusServiceUnavailable)
		if got := w.loadDuring(5 * time.Minute).routerDials; got > 0 {
			t.Errorf("%d router dials", got)
		}
		wantFault(t, p.blocker(), fault.ControllerUnreachable, "503")
		w.refuse("", 0)
		p.openWithin(time.Second)
	})
}

func TestAnUnusableOIDCFallsBackToALegacyLogin(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusNotFound} {
		inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
			w.refuse("/oidc/authorize", status)
			p := w.echoPod()
			p.open()
			p.wantLogged("using a legacy session", "redirectURIs")
			if login := p.Status().Controller.Login; login != "legacy" {
				t.Errorf("logged in by %s", login)
			}
		})
	}
}

func TestAPodStartsWhileItsFirstControllerIsDown(t *testing.T) {
	for _, learnedFrom := range []string{"the token", "the cluster"} {
		t.Run(learnedFrom, func(t *testing.T) {
			inWorld(t, worldOptions{controllers: 3}, func(t *testing.T, w *world) {
				path, _ := w.enrolled("dials")
				if learnedFrom == "the cluster" {
					var file identity.File
					check(t, json.Unmarshal(must(os.ReadFile(path)), &file))
					file.APIs = nil
					check(t, os.WriteFile(path, must(file.Encode()), 0o600))
					w.run(must(identity.Load(path))).stop()
				}
				w.StopController(0)
				w.StopController(1)
				w.wire.Drop(controllerAt(1), true)
				check(t, w.run(must(identity.Load(path))).blocker())
			})
		})
	}
}

func TestDebugLogsTimeEachStep(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.echoPod()
		p.open()
		for _, step := range []string{"controller request", "logged in", "listed the services", "accepted the session", "got a service session", "built a circuit"} {
			if !regexp.MustCompile(step + `".* took=`).MatchString(p.logged()) {
				t.Errorf("no duration for %q", step)
			}
		}
		p.wantLogged(`"dialled the controller"`, `"dialled the router"`, "tcp=", "tls=")
		if strings.Contains(p.logged(), "eyJ") {
			t.Error("a token is in the log")
		}
	})
}
