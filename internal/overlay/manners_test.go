package overlay

import (
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// outage is a fault of the network, and its repair.
type outage struct{ begin, repair func(*world) }

func controllerOutages() map[string]outage {
	return map[string]outage{
		"503":     {func(w *world) { w.refuse("", http.StatusServiceUnavailable) }, func(w *world) { w.refuse("", 0) }},
		"refused": {func(w *world) { w.StopController(0) }, func(w *world) { check(w.t, w.StartController(0)) }},
		"dropped": {
			func(w *world) { w.StopController(0); w.wire.Drop(controllerAt(0), true) },
			func(w *world) { w.wire.Drop(controllerAt(0), false); check(w.t, w.StartController(0)) },
		},
	}
}

func routerOutages() map[string]outage {
	return map[string]outage{
		"router refused": {func(w *world) { w.StopRouter(0) }, func(w *world) { check(w.t, w.StartRouter(0)) }},
		"router dropped": {
			func(w *world) { w.wire.Drop(routerAt(0), true); w.StopRouter(0); check(w.t, w.StartRouter(0)) },
			func(w *world) { w.wire.Drop(routerAt(0), false) },
		},
	}
}

func TestAnIdlePodKeepsOneControllerConnection(t *testing.T) {
	withEachLogin(t, worldOptions{}, func(t *testing.T, w *world) {
		w.pod("dials")
		time.Sleep(time.Minute)
		if got := w.loadDuring(10 * time.Minute); got.connections > 0 || got.routerDials > 0 || len(got.requests) > 175 {
			t.Errorf("in ten minutes: %d requests, %d new connections, %d router dials", len(got.requests), got.connections, got.routerDials)
		}
	})
}

func TestAnIdlePodSparesASickController(t *testing.T) {
	for name, o := range controllerOutages() {
		t.Run(name, func(t *testing.T) {
			inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
				p := w.pod("dials")
				o.begin(w)
				time.Sleep(2 * time.Minute)
				// Every 15 to 30 s, and a round may make three requests side by side.
				if got := w.loadDuring(5 * time.Minute); got.connections < 7 || got.connections > 61 || len(got.requests) > 61 {
					t.Errorf("in five minutes: %d requests and %d connections", len(got.requests), got.connections)
				}
				o.repair(w)
				time.Sleep(40 * time.Second)
				check(t, p.degraded())
			})
		})
	}
}

func TestAnHTTPErrorKeepsTheConnection(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		w.pod("dials")
		w.refuse("", http.StatusServiceUnavailable)
		if got := w.loadDuring(8 * time.Second); got.connections > 0 || len(got.requests) < 5 {
			t.Errorf("%d requests took %d new connections", len(got.requests), got.connections)
		}
	})
}

func TestRetryAfterIsHonouredEvenWhileFlowsWait(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.echoPod()
		w.refuse("", http.StatusTooManyRequests, "Retry-After", "30")
		time.Sleep(5 * time.Second)
		w.refuse("", 0)
		go func() {
			for range 200 {
				p.Refresh()
				p.Warm(t.Context(), p.service("echo"))
				time.Sleep(100 * time.Millisecond)
			}
		}()
		if got := w.loadDuring(24 * time.Second); len(got.requests) > 0 {
			t.Errorf("asked for %v", got.requests)
		}
		time.Sleep(15 * time.Second)
		check(t, p.degraded())
	})
}

func TestARefusingRouterIsRetriedEveryFewSecondsAndCostsTheControllerLittle(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		w.pod("dials")
		w.StopRouter(0)
		time.Sleep(time.Minute)
		if got := w.loadDuring(time.Minute); got.routerDials < 12 || got.routerDials > 25 || len(got.requests) > 26 {
			t.Errorf("in a minute: %d router dials and %d requests", got.routerDials, len(got.requests))
		}
	})
}

func TestASpareRouterIsRetriedSlowly(t *testing.T) {
	inWorld(t, worldOptions{routers: 2}, func(t *testing.T, w *world) {
		w.pod("dials")
		w.StopRouter(0)
		time.Sleep(time.Minute)
		if got := w.loadDuring(5 * time.Minute).routerDials; got < 10 || got > 21 {
			t.Errorf("%d dials in five minutes", got)
		}
	})
}

func TestADeletedIdentityLogsInSlowly(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.pod("dials")
		check(t, w.DeleteIdentity(p.id))
		time.Sleep(2 * time.Minute)
		got := w.loadDuring(5 * time.Minute)
		if logins := got.count("/oidc/authorize"); logins < 10 || logins > 21 || got.routerDials > 0 {
			t.Errorf("in five minutes: %d logins and %d router dials", logins, got.routerDials)
		}
	})
}

func TestAWSSOnlyRouterIsNamedAndCostsNothing(t *testing.T) {
	inWorld(t, worldOptions{routers: 2}, func(t *testing.T, w *world) {
		w.SetQuirks(0, testnet.Quirks{OnlyWSS: true})
		p := w.echoPod()
		wantFault(t, p.degraded(), "router_unreachable", "no tls listener", "wss")
		if got := w.loadDuring(5 * time.Minute).count("/edge-routers"); got > 7 {
			t.Errorf("%d listings in five minutes", got)
		}
	})
}

// However long the pauses have become, and whether the request comes before the repair or after it.
func TestARequestWorksWithinASecondOfARepair(t *testing.T) {
	outages := controllerOutages()
	maps.Copy(outages, routerOutages())
	for name, o := range outages {
		for when, early := range map[string]time.Duration{"waiting": 3210 * time.Millisecond, "new": 0} {
			t.Run(name+", "+when, func(t *testing.T) {
				inWorld(t, worldOptions{}, func(_ *testing.T, w *world) {
					p := w.echoPod() // which has no service session for dialling yet
					o.begin(w)
					time.Sleep(3 * time.Minute)
					if early > 0 {
						time.AfterFunc(early, func() { o.repair(w) })
					} else {
						o.repair(w)
					}
					p.openWithin(early + time.Second)
				})
			})
		}
	}
}

func TestWaitingMakesAPodReadyWithinASecondOfARepair(t *testing.T) {
	outages := controllerOutages()
	maps.Copy(outages, routerOutages())
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
				path, _ := w.enrolled("dials")
				o.begin(w)
				p := w.run(must(identity.Load(path)))
				time.Sleep(3 * time.Minute)
				if p.blocker() == nil {
					t.Fatal("ready during the outage")
				}
				o.repair(w)
				for range 10 {
					p.Refresh()
					time.Sleep(100 * time.Millisecond)
				}
				check(t, p.blocker())
			})
		})
	}
}

func TestAFloodOfMissesIsTwoChecksASecond(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.pod("dials")
		go func() {
			for range 900 {
				p.Refresh()
				time.Sleep(10 * time.Millisecond)
			}
		}()
		if got := len(w.loadDuring(10 * time.Second).requests); got < 15 || got > 21 {
			t.Errorf("%d requests in ten seconds", got)
		}
		later := echoService()
		later.Name = "later"
		check(t, w.PutServices(later))
		p.AwaitRefresh(t.Context())
		p.service("later")
	})
}
