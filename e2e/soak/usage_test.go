//go:build linux

package soak

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

// What a sidecar at rest may hold above its baseline. In the long form, a leak of one goroutine or descriptor in a
// thousand streams is more than this.
const (
	// Idle connections to the controller come and go.
	spareGoroutines, spareDescriptors = 6, 3
	// The runtime lets the heap grow to 4 MiB before it collects.
	spareHeap = 4 << 20
	// More of the binary has been paged in, and the runtime keeps its threads and bookkeeping.
	spareResident = 16 << 20
)

// usage is what a sidecar holds.
type usage struct{ goroutines, descriptors, heap, resident float64 }

func (u usage) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, heap %.1f MiB, resident %.1f MiB", u.goroutines, u.descriptors, u.heap/(1<<20), u.resident/(1<<20))
}

func (s sidecar) usage(t *testing.T) usage {
	m := s.pod.Scrape(t)
	return usage{
		m.Value(t, "go_goroutines"), m.Value(t, "process_open_fds"),
		m.Value(t, "go_memstats_heap_alloc_bytes"), m.Value(t, "process_resident_memory_bytes"),
	}
}

// baseline is the least that a sidecar holds over a second, in which the flows that proved it ready end.
func (s sidecar) baseline(t *testing.T) usage {
	least := s.usage(t)
	for range 2 {
		time.Sleep(time.Second / 2)
		now := s.usage(t)
		least = usage{min(least.goroutines, now.goroutines), min(least.descriptors, now.descriptors), min(least.heap, now.heap), min(least.resident, now.resident)}
	}
	return least
}

func (s sidecar) awaitBaseline(t *testing.T, base usage) {
	var now usage
	harness.Within(t, hangTimeout, "the "+s.role+" sidecar to return to "+base.String(), func() error {
		now = s.usage(t)
		if now.goroutines <= base.goroutines+spareGoroutines && now.descriptors <= base.descriptors+spareDescriptors &&
			now.heap <= base.heap+spareHeap && now.resident <= base.resident+spareResident {
			return nil
		}
		time.Sleep(time.Second) // scrapes in quick succession would be a burst of their own
		return fmt.Errorf("it has %s", now)
	})
	t.Logf("%s sidecar: before, %s; after, %s", s.role, base, now)
}

func (s sidecar) refreshes() int { return strings.Count(s.process.Stderr(), "session refreshed") }
