package host

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

func TestActionsFollowTheResults(t *testing.T) {
	type actions = []service.Action
	on := func(trigger service.Trigger, effect service.Effect, cost uint16) service.Action {
		return service.Action{Trigger: trigger, Effect: effect, Cost: cost}
	}
	after := func(count int, duration time.Duration, a service.Action) service.Action {
		a.Count, a.Duration = count, duration
		return a
	}
	down, up := on(service.OnFail, service.MarkUnhealthy, 0), on(service.OnPass, service.MarkHealthy, 0)
	increase, decrease := on(service.OnFail, service.IncreaseCost, 10), on(service.OnPass, service.DecreaseCost, 15)

	// Results are + and -, just under a second apart. Each step shows the cost, F if failed, and ! for an event.
	for name, c := range map[string]struct {
		actions       actions
		results, want string
	}{
		"no actions":              {nil, "-+", "5 5"},
		"down and back to start":  {actions{down, up}, "+--+", "5 5F 5F 5"},
		"count is per streak":     {actions{after(2, 0, down), after(2, 0, up)}, "-+--++", "5 5 5 5F 5F 5"},
		"duration is rounded":     {actions{after(0, 2*time.Second, down)}, "-+---", "5 5 5 5 5F"},
		"both minimums must hold": {actions{after(4, time.Second, increase)}, "-----", "5 5 5 15 25"},
		"cost stops at its start": {actions{increase, decrease}, "--+++", "15 25 10 5 5"},
		"cost stops at its limit": {actions{on(service.OnFail, service.IncreaseCost, 40000)}, "---", "40005 65535 65535"},
		"no increase if failed":   {actions{down, increase}, "---", "15F 15F 15F"},
		"change":                  {actions{on(service.OnChange, service.SendEvent, 0)}, "++--+", "5! 5 5! 5 5!"},
		"first result is a fail":  {actions{on(service.OnChange, service.SendEvent, 0)}, "--", "5! 5"},
		"the last action wins":    {actions{down, on(service.OnFail, service.MarkHealthy, 0)}, "-", "5"},
	} {
		base := service.CostPrecedence{Cost: 5, Precedence: service.PrecedenceRequired}
		costPrecedence, s, at := base, streak{}, time.Unix(0, 0)
		var steps []string
		for _, result := range c.results {
			at = at.Add(990 * time.Millisecond)
			s = s.with(result == '+', at)
			var event bool
			costPrecedence, event = react(c.actions, s, base, costPrecedence)
			step := fmt.Sprint(costPrecedence.Cost)
			if costPrecedence.Precedence != base.Precedence {
				step += strings.ToUpper(costPrecedence.Precedence.String()[:1])
			}
			if event {
				step += "!"
			}
			steps = append(steps, step)
		}
		if got := strings.Join(steps, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
