package host

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// Reporter tells the network what a terminator's checks decided. Watch makes one call at a time, and none after it
// has returned.
type Reporter interface {
	// Update is called when the cost or precedence has moved.
	Update(service.CostPrecedence)
	// Health is called for the action "send event".
	Health(pass bool)
}

// Watch runs h's checks side by side, each at once and then at its interval, until ctx ends. It returns at once if
// there are none. A check that starts or stops failing is logged on the default logger.
func Watch(ctx context.Context, d Dialer, h service.Host, r Reporter) {
	w := &watcher{dialer: d, reporter: r, base: h.CostPrecedence, costPrecedence: h.CostPrecedence}
	var checks sync.WaitGroup
	for _, check := range h.Checks {
		checks.Go(func() { w.run(ctx, check) })
	}
	checks.Wait()
}

// watcher is the state that the checks of one terminator share.
type watcher struct {
	dialer Dialer
	base   service.CostPrecedence

	// mu is held across calls to reporter, so that updates arrive in the order in which they were decided.
	mu             sync.Mutex
	reporter       Reporter
	costPrecedence service.CostPrecedence
}

func (w *watcher) run(ctx context.Context, check service.Check) {
	ticker := time.NewTicker(check.Interval)
	defer ticker.Stop()
	var s streak
	for {
		started := time.Now()
		err := probe(ctx, w.dialer, check)
		if ctx.Err() != nil {
			// A probe that we cut short says nothing about the backend.
			return
		}
		logChange(ctx, check, s, err)
		s = s.with(err == nil, started)
		w.act(check.Actions, s)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *watcher) act(actions []service.Action, s streak) {
	w.mu.Lock()
	defer w.mu.Unlock()
	costPrecedence, event := react(actions, s, w.base, w.costPrecedence)
	if event {
		w.reporter.Health(s.pass)
	}
	if costPrecedence != w.costPrecedence {
		w.costPrecedence = costPrecedence
		w.reporter.Update(costPrecedence)
	}
}

func logChange(ctx context.Context, check service.Check, before streak, err error) {
	switch failing := before.count > 0 && !before.pass; {
	case err != nil && !failing:
		slog.WarnContext(ctx, "health check fails",
			"check", describe(check), "error", fault.Printable(err.Error()), "reason", fault.BackendFailed)
	case err == nil && failing:
		slog.InfoContext(ctx, "health check passes again", "check", describe(check))
	}
}
