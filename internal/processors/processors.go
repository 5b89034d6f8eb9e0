// Package processors gives Go's scheduler only as many processors (GOMAXPROCS) as the load needs.
//
// A message passes through two or three goroutines. With a processor to spare, each hand-over wakes another thread,
// which costs about a sixth of the sidecar's CPU and gains nothing until one core is full.
package processors

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	// measureEvery is how long a burst may have to make do with too few processors.
	measureEvery = time.Second
	// The processors are doubled when more than busyShare of their time is used, and halved below idleShare. The two are
	// far enough apart that neither step undoes the other.
	busyShare = 0.8
	idleShare = 0.3
)

// FollowLoad sets the number of processors, from one up to the runtime's default, until ctx ends. It does nothing if
// the variable GOMAXPROCS is set.
func FollowLoad(ctx context.Context, log *slog.Logger) {
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	most := runtime.GOMAXPROCS(1)
	follow(ctx, most, cpuTime, func(count int) {
		runtime.GOMAXPROCS(count)
		log.Debug("processors", "count", count, "most", most)
	})
}

func follow(ctx context.Context, most int, cpuTime func() time.Duration, set func(count int)) {
	ticks := time.NewTicker(measureEvery)
	defer ticks.Stop()
	for count := 1; ; {
		began, usedBefore := time.Now(), cpuTime()
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		share := (cpuTime() - usedBefore).Seconds() / time.Since(began).Seconds() / float64(count)
		switch {
		case share > busyShare && count < most:
			count = min(2*count, most)
			set(count)
		case share < idleShare && count > 1:
			count = (count + 1) / 2
			set(count)
		}
	}
}

// cpuTime is all that the process has used so far.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
