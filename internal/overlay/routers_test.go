package overlay

import (
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

func TestARouterThatIsTooOldIsNamedAndAnotherIsUsed(t *testing.T) {
	for name, quirks := range map[string]testnet.Quirks{
		"by its version": {Version: "v1.5.4", NoFlowControl: true}, "by a dial": {Version: "v0.0.0", NoFlowControl: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, worldOptions{routers: 2}, func(t *testing.T, w *world) {
				w.SetQuirks(0, quirks)
				p := w.echoPod()
				p.openWithin(time.Second)
				wantFault(t, p.degraded(), fault.RouterTooOld, "router1", "1.6")
				time.Sleep(time.Second)
				if left := w.Terminators(); len(left) != 1 || left[0].Router != "router2" {
					t.Errorf("terminators: %+v", left)
				}
				if got := w.loadDuring(time.Hour).routerDials; got > 0 {
					t.Errorf("it was dialled %d more times", got)
				}

				w.StopRouter(1)
				time.Sleep(time.Second)
				wantFault(t, p.blocker(), fault.RouterTooOld)
				w.SetQuirks(0, testnet.Quirks{}) // an upgrade
				w.StopRouter(0)
				check(t, w.StartRouter(0))
				time.Sleep(neededRetry)
				p.openWithin(time.Second)
			})
		})
	}
}

func TestAfterAPauseDeadFlowsAreResetAndNewOnesWork(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		w.pod("hosts").host(echo)
		p := w.pod("dials")
		flow, ended := p.open(), make(chan time.Time)
		go func() {
			if _, err := flow.Next(); err != nil {
				ended <- time.Now()
			}
		}()
		p.woke("a test")
		time.Sleep(time.Minute)
		check(t, p.blocker())

		w.wire.Forget()
		w.pod("hosts").host(echo).Update(service.CostPrecedence{Precedence: service.PrecedenceRequired})
		woke := time.Now()
		p.woke("a test")
		p.openWithin(time.Second)
		if took := (<-ended).Sub(woke); took < 0 || took > 3*time.Second {
			t.Errorf("the flow ended %s after the second wake", took)
		}
	})
}

func TestARouterThatWasOfflineAtTheStartIsFound(t *testing.T) {
	inWorld(t, worldOptions{routers: 2}, func(t *testing.T, w *world) {
		w.StopRouter(0)
		p := w.echoPod()
		wantFault(t, p.degraded(), fault.RouterUnreachable, "offline")
		time.Sleep(time.Minute)
		check(t, w.StartRouter(0))
		time.Sleep(2 * neededRetry)
		if got := len(w.Terminators()); got != 2 || p.degraded() != nil {
			t.Errorf("%d terminators, and the problem %v", got, p.degraded())
		}
	})
}

func TestAStoppedNetworkIsNotReadyAndFailsDialsAtOnce(t *testing.T) {
	inWorld(t, worldOptions{}, func(t *testing.T, w *world) {
		p := w.echoPod()
		p.stop()
		began := time.Now()
		_, err := p.dial(hold)
		wantFault(t, err, fault.IdentityInvalid, "no longer in use")
		wantFault(t, p.blocker(), fault.IdentityInvalid)
		if took := time.Since(began); took > 0 {
			t.Errorf("the dial was held for %s", took)
		}
	})
}
