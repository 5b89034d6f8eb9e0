package overlay

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

const (
	// Each dial costs a router a goroutine and the controller a circuit, so thousands at once from one pod delay
	// everybody's. One service gets only a share, so that a slow host cannot hold up the dials of other services.
	maxDials           = 256
	maxDialsPerService = 64
	// limitDials is the name of these limits in logs and metrics.
	limitDials = "dials"
)

// dialQueue bounds the dials in flight, and lets the rest wait in order. The zero value is ready.
type dialQueue struct {
	mu       sync.Mutex
	all      *semaphore.Weighted
	services map[service.Key]*serviceQueue
}

type serviceQueue struct {
	places *semaphore.Weighted
	dials  int // in flight or waiting
}

// enter waits up to limit for a dial of svc to have its turn. The caller calls leave when that dial has ended.
func (q *dialQueue) enter(ctx context.Context, svc *service.Service, limit time.Duration) (leave func(), err error) {
	own := q.count(svc.Key, 1)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if own.Acquire(ctx, 1) == nil {
		if q.all.Acquire(ctx, 1) == nil {
			return func() {
				q.all.Release(1)
				own.Release(1)
				q.count(svc.Key, -1)
			}, nil
		}
		own.Release(1)
	}
	q.count(svc.Key, -1)
	return nil, fault.New(fault.LimitReached, "a dial of service %s waited too long for its turn: %d may be under way at once, and %d in all", svc.Name, maxDialsPerService, maxDials).
		WithCheck("why dials are slow or so many; --hold sets how long one may wait")
}

// count changes the number of a service's dials, and returns its places.
func (q *dialQueue) count(key service.Key, n int) *semaphore.Weighted {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.all == nil {
		q.all, q.services = semaphore.NewWeighted(maxDials), map[service.Key]*serviceQueue{}
	}
	queue := q.services[key]
	if queue == nil {
		queue = &serviceQueue{places: semaphore.NewWeighted(maxDialsPerService)}
		q.services[key] = queue
	}
	queue.dials += n
	if queue.dials == 0 {
		delete(q.services, key)
	}
	return queue.places
}
