package underlay

import (
	"context"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// race runs overlapping attempts at one thing, and keeps the first that succeeds.
type race[T any] struct {
	attempts int
	// stagger is the time between starts. A failure starts the next attempt at once.
	stagger time.Duration
	// demand, if set, holds back each start after the first until someone is waiting.
	demand *retry.Demand
	// admit, if set, is asked before each start after the first, and again after stagger if it says no.
	admit func() bool
	// try must return soon after its context ends.
	try func(ctx context.Context, attempt int) (T, error)
	// discard, if set, releases a success that came second.
	discard func(T)
}

// run returns the winner's value and number, or -1 if all failed or ctx ended. failures has the errors so far, by
// attempt; without a winner it has one for every attempt that was started, and at least one was.
func (r race[T]) run(ctx context.Context) (value T, winner int, failures []error) {
	if r.attempts == 1 {
		value, err := r.try(ctx, 0)
		if err != nil {
			return value, -1, []error{err}
		}
		return value, 0, []error{nil}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, over := make(chan result[T]), make(chan struct{})
	defer close(over)
	next := time.NewTimer(r.stagger)
	defer next.Stop()

	var started time.Time
	for running, due := 0, true; ; {
		if due && running > 0 && r.admit != nil && !r.admit() {
			started = time.Now()
			next.Reset(r.stagger)
		} else if attempt := len(failures); attempt == 0 || due && attempt < r.attempts && !Ended(ctx) {
			failures, started = append(failures, nil), time.Now()
			running++
			next.Reset(r.stagger)
			go r.report(ctx, attempt, results, over)
		}
		if running == 0 {
			return value, -1, failures
		}
		var demanded <-chan struct{}
		if !due {
			demanded = r.demand.Since(started)
		}
		select {
		case <-next.C:
			due = r.demand == nil
		case <-demanded:
			due = true
		case done := <-results:
			if done.err == nil {
				return done.value, done.attempt, failures
			}
			failures[done.attempt] = done.err
			running, due = running-1, true
		}
	}
}

// First tries things side by side, each after the one before has failed or had a head start of stagger. It returns
// the first success, or else every failure on one line. discard releases a success that came second.
func First[T any](ctx context.Context, attempts int, stagger time.Duration, try func(context.Context, int) (T, error), discard func(T)) (T, error) {
	value, winner, failures := race[T]{attempts: attempts, stagger: stagger, try: try, discard: discard}.run(ctx)
	if winner < 0 {
		return value, joined(failures)
	}
	return value, nil
}

type result[T any] struct {
	attempt int
	value   T
	err     error
}

func (r race[T]) report(ctx context.Context, attempt int, results chan<- result[T], over <-chan struct{}) {
	value, err := r.try(ctx, attempt)
	select {
	case results <- result[T]{attempt, value, err}:
	case <-over:
		if err == nil && r.discard != nil {
			r.discard(value)
		}
	}
}

// Ended is ctx.Err() != nil without its lag: a socket can notice the deadline before the context does.
func Ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}
