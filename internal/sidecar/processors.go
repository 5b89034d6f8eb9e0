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

// The sidecar gets all processors when it uses more than fullCore of a core, and goes back to one below halfCore.
const fullCore, halfCore = 0.8, 0.5

// tuneRuntime fits Go's heap and scheduler to the load, until ctx ends.
func tuneRuntime(ctx context.Context, log *slog.Logger) {
	go memory.TuneHeap(ctx, retry.UntilBeat, log)
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	followLoad(ctx, cpuTime, func(all bool) {
		if all {
			runtime.SetDefaultGOMAXPROCS()
		} else {
			runtime.GOMAXPROCS(1)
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
