package retry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// waited returns how long one Wait took.
func waited(t *testing.T, b *Backoff, wake <-chan struct{}) time.Duration {
	began := time.Now()
	b.Wait(t.Context(), wake)
	return time.Since(began)
}

func atItsLimit(demand *Demand) *Backoff { return &Backoff{Demand: demand, step: Slow} }

func TestPausesDoubleWithJitterUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, seen := &Backoff{}, map[time.Duration]bool{}
		for i := range 20 {
			step, got := min(firstPause<<i, Slow), waited(t, b, nil)
			if got < step/2 || got > step {
				t.Errorf("pause %d is %s, want %s to %s", i, got, step/2, step)
			}
			seen[got] = true
		}
		if len(seen) < 19 {
			t.Errorf("only %d of 20 pauses differ", len(seen))
		}
		b.Reset()
		if got := waited(t, b, nil); got > firstPause {
			t.Errorf("after Reset: %s", got)
		}
	})
}

func TestNewDemandEndsAPauseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var demand Demand
		time.AfterFunc(7*time.Second, demand.Note)
		if got := waited(t, atItsLimit(&demand), nil); got != 7*time.Second {
			t.Errorf("paused for %s", got)
		}
		time.Sleep(time.Millisecond)
		if got := waited(t, atItsLimit(&demand), nil); got < Slow/2 {
			t.Errorf("demand from before the failure cut a pause to %s", got)
		}
	})
}

func TestAFloodOfDemandMakesPausesQuickAndNoShorter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var demand Demand
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for Sleep(ctx, time.Millisecond, nil) {
				demand.Note()
			}
		}()
		b := atItsLimit(&demand)
		for range 20 {
			if got := waited(t, b, nil); got < Quick/2 || got > Quick {
				t.Errorf("paused for %s", got)
			}
		}
	})
}

func TestNothingShortensAServersOwnPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var demand Demand
		b, wake := &Backoff{Demand: &demand}, make(chan struct{})
		close(wake)
		time.AfterFunc(time.Second, demand.Note)
		b.AtLeast(40 * time.Second)
		if got := waited(t, b, wake); got < 40*time.Second || got > 50*time.Second {
			t.Errorf("paused for %s", got)
		}
		if got := waited(t, b, wake); got != 0 {
			t.Errorf("the next pause, with a wake-up, took %s", got)
		}
	})
}
