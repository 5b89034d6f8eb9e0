package host

import (
	"math"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// streakPrecision absorbs a timer's jitter, so that three intervals of 1s satisfy a duration of 3s.
const streakPrecision = 100 * time.Millisecond

// streak is a check's latest run of equal results. The zero value comes before the first result.
type streak struct {
	pass        bool
	count       int
	first, last time.Time
}

func (s streak) with(pass bool, at time.Time) streak {
	if s.count == 0 || s.pass != pass {
		s = streak{pass: pass, first: at}
	}
	s.count++
	s.last = at
	return s
}

func (s streak) fires(a service.Action) bool {
	triggered := a.Trigger == service.OnPass && s.pass ||
		a.Trigger == service.OnFail && !s.pass ||
		a.Trigger == service.OnChange && s.count == 1
	return triggered && s.count >= a.Count && s.last.Sub(s.first).Round(streakPrecision) >= a.Duration
}

// react runs in order the actions that s fires. base is the terminator's configured cost and precedence, and before
// its current ones. It returns the new ones, and whether to send a health event.
func react(actions []service.Action, s streak, base, before service.CostPrecedence) (after service.CostPrecedence, event bool) {
	after = before
	for _, a := range actions {
		if !s.fires(a) {
			continue
		}
		switch a.Effect {
		case service.MarkUnhealthy:
			after.Precedence = service.PrecedenceFailed
		case service.MarkHealthy:
			after.Precedence = base.Precedence
		case service.IncreaseCost:
			if before.Precedence != service.PrecedenceFailed {
				after.Cost = uint16(min(int(after.Cost)+int(a.Cost), math.MaxUint16))
			}
		case service.DecreaseCost:
			after.Cost = uint16(max(int(after.Cost)-int(a.Cost), int(base.Cost)))
		case service.SendEvent:
			event = true
		}
	}
	return after, event
}
