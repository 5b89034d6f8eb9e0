package memory

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// limitFraction leaves the rest of the container's limit to the binary's own pages and the kernel's bookkeeping.
	limitFraction = 0.8
	// restingPercent is the GC percentage without load. At half of Go's default, an idle sidecar's heap is 2 MiB and not 4.
	restingPercent = 50
	// With more than busyCollections between two beats the sidecar is under load, and collecting so often costs CPU.
	// It then lets headroom bytes of garbage gather between collections.
	busyCollections = 10
	headroom        = 24 << 20
	// smallestHeap is the least heap size that the runtime applies the GC percentage to.
	smallestHeap = 4 << 20
	// The end of fewGoroutines frees too little memory to give back.
	fewGoroutines = 100
)

// processLimit gives the runtime a memory limit, unless GOMEMLIMIT has set one, and returns it. It comes from the
// container's limit, or else from the machine's memory: gVisor hides the first, and gives the pod's limit as the second.
// It is worked out once, because a Budget lowers the runtime's limit while sockets hold data.
var processLimit = sync.OnceValue(func() int64 {
	source := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)
	_, _ = memlimit.SetGoMemLimitWithOpts(memlimit.WithProvider(source), memlimit.WithRatio(limitFraction)) // on failure there is no limit
	return debug.SetMemoryLimit(-1)
})

// TuneHeap keeps the heap small at rest, spaces out collections under load, and gives memory back to the kernel once
// the load has ended. It runs until ctx ends, and leaves the GC percentage alone if GOGC is set. The process starts up
// during the first startUp. untilBeat is the time until the next look at the load, which should be a few seconds.
func TuneHeap(ctx context.Context, startUp time.Duration, untilBeat func() time.Duration, log *slog.Logger) {
	if limit := processLimit(); limit < unlimited {
		log.Debug("memory limit", "bytes", limit)
	}
	setPercent := func(percent int) {
		if _, fixed := os.LookupEnv("GOGC"); !fixed {
			debug.SetGCPercent(percent)
		}
	}
	rest := func() {
		setPercent(restingPercent)
		runtime.GC() // a sync.Pool frees its buffers only at the second collection
		debug.FreeOSMemory()
	}
	collected := make(chan struct{}, 1)
	notifyCollection(collected)
	var p policy
	for started, beat := time.After(startUp), time.After(untilBeat()); ; {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			notifyCollection(collected)
			if percent, changed := p.collected(liveHeap()); changed {
				setPercent(percent)
			}
		case <-started:
			if !p.loaded() {
				rest()
			}
		case <-beat:
			beat = time.After(untilBeat())
			if p.burstEnded(runtime.NumGoroutine()) {
				rest()
			}
		}
	}
}

// notifyCollection signals c after the next collection.
func notifyCollection(c chan struct{}) {
	runtime.AddCleanup(new([32]byte), func(c chan struct{}) { c <- struct{}{} }, c)
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// policy tells from the number of collections whether the sidecar is under load.
type policy struct {
	percent    int // 0 until there is load
	recent     int // collections since the last beat
	goroutines int // the most since memory was last given back
}

func (p *policy) loaded() bool { return p.percent != 0 }

// collected records a collection that left live bytes, and returns the GC percentage to use from then on.
func (p *policy) collected(live uint64) (percent int, changed bool) {
	p.recent++
	if p.recent <= busyCollections && !p.loaded() {
		return 0, false
	}
	percent = max(100, int(100*headroom/max(live, smallestHeap))/50*50)
	changed, p.percent = percent != p.percent, percent
	return percent, changed
}

// burstEnded is asked at each beat whether to give memory back: collections have stopped after load, or most flows have ended.
func (p *policy) burstEnded(goroutines int) bool {
	quiet := p.recent <= 1
	p.recent, p.goroutines = 0, max(p.goroutines, goroutines)
	if !quiet || !p.loaded() && p.goroutines < 2*goroutines+fewGoroutines {
		return false
	}
	*p = policy{goroutines: goroutines}
	return true
}
