package overlay

import (
	"context"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

const (
	// Each attempt to dial costs a router a goroutine and the controller a circuit, so thousands at once from one pod
	// delay everybody's. Each service has a few places of its own, so that slow hosts cannot hold up other services.
	// Its further attempts take the shared places.
	ownPlaces          = 4
	sharedPlaces       = 256
	maxDialsPerService = 64
	// quickRetriers is how many held dials of one service retry at the quickest rate. More of them share that rate.
	quickRetriers = 8
	// limitDials is the name of these limits in logs and metrics.
	limitDials = "dials"
)

// dialQueue bounds the attempts under way, and lets the rest wait in order. The zero value is ready.
type dialQueue struct {
	mu       sync.Mutex
	shared   places
	services map[service.Key]*serviceQueue
}

// places is a semaphore: a send takes a place, and a receive frees one.
type places chan struct{}

// serviceQueue exists while a service has dials, whether they are under way, queued or held.
type serviceQueue struct {
	queue      *dialQueue
	key        service.Key
	limit, own places
	dials      int // the queue's mu guards it
	// succeeded fires when a dial does, so that the held ones need not finish their pauses.
	succeeded retry.Broadcast
}

// join counts a new dial of a service. The caller calls leave when that dial has ended.
func (q *dialQueue) join(key service.Key) *serviceQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shared == nil {
		q.shared, q.services = make(places, sharedPlaces), map[service.Key]*serviceQueue{}
	}
	s := q.services[key]
	if s == nil {
		s = &serviceQueue{queue: q, key: key, limit: make(places, maxDialsPerService), own: make(places, ownPlaces)}
		q.services[key] = s
	}
	s.dials++
	return s
}

func (s *serviceQueue) leave() {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if s.dials--; s.dials == 0 {
		delete(s.queue.services, s.key)
	}
}

// takePlace waits up to patience for an attempt's turn. It returns the function that frees the place, or nil.
func (s *serviceQueue) takePlace(ctx context.Context, patience time.Duration) (free func()) {
	late := time.After(patience)
	select {
	case s.limit <- struct{}{}:
	case <-late:
		return nil
	case <-ctx.Done():
		return nil
	}
	select {
	case s.own <- struct{}{}:
		return func() { <-s.own; <-s.limit }
	case s.queue.shared <- struct{}{}:
		return func() { <-s.queue.shared; <-s.limit }
	case <-late:
	case <-ctx.Done():
	}
	<-s.limit
	return nil
}

// longestPause grows with the number of the service's dials, so that together they retry some 35 times a second at most.
func (s *serviceQueue) longestPause() time.Duration {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return max(retry.Quick, retry.Quick*time.Duration(s.dials)/quickRetriers)
}
