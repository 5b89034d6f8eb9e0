package sidecar

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

const (
	// The sidecar gets all processors when it uses more than fullCore of a core, and goes back to one below halfCore.
	fullCore, halfCore = 0.8, 0.5
	// After a system call, Go's monitor thread polls every 20 µs. On one processor, looseSlack stretches that and every
	// other sleep. With several, the scheduler's own short sleeps need the kernel's usualSlack.
	looseSlack, usualSlack = 2 * time.Millisecond, 50 * time.Microsecond
)

// tuneRuntime fits Go's heap and scheduler to the load, until ctx ends. A start is quicker with Go's defaults, so those stay
// for the time of a healthyStart. slack is the timer slack on one processor.
func tuneRuntime(ctx context.Context, slack time.Duration, log *slog.Logger) {
	go memory.TuneHeap(ctx, healthyStart, retry.UntilBeat, log)
	if os.Getenv("GOMAXPROCS") != "" || !retry.Sleep(ctx, healthyStart, nil) {
		return
	}
	followLoad(ctx, cpuTime, func(all bool) {
		if all {
			runtime.SetDefaultGOMAXPROCS()
			_ = setTimerSlack(usualSlack)
		} else {
			runtime.GOMAXPROCS(1)
			_ = setTimerSlack(slack) // a failure costs only CPU
		}
		log.Debug("processors", "count", runtime.GOMAXPROCS(0))
	})
}

// followLoad keeps the scheduler on one processor while one core is enough. A message passes through two or three
// goroutines, and with a processor to spare each hand-over wakes another thread, which adds a quarter to the CPU.
func followLoad(ctx context.Context, cpuTime func() time.Duration, useAll func(bool)) {
	useAll(false)
	for all := false; ; {
		began, before := time.Now(), cpuTime()
		if !retry.Sleep(ctx, retry.UntilBeat(), nil) {
			return
		}
		cores := (cpuTime() - before).Seconds() / time.Since(began).Seconds()
		if all && cores < halfCore || !all && cores > fullCore {
			all = !all
			useAll(all)
		}
	}
}

// cpuTime is all that the process has used so far.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
