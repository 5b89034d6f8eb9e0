package link

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

// upload sends on a new circuit as the relay would, until the test ends. It returns a way to measure the rate.
func upload(r *router) (bytesInNextSecond func() int64) {
	dialed, hosted := r.pair(false)
	// The receiver asks first. It thereby learns the path's round trip before any queue can lengthen it.
	_, _ = hosted.Write([]byte("request"))
	if _, err := dialed.Next(); err != nil {
		r.t.Fatal(err)
	}
	var arrived atomic.Int64
	go func() {
		for message, err := make([]byte, bulkMessage), error(nil); err == nil; {
			dialed.AwaitRoom()
			_, err = dialed.Write(message[:dialed.Room()])
		}
	}()
	go func() {
		for data, err := hosted.Next(); err == nil; data, err = hosted.Next() {
			arrived.Add(int64(len(data)))
		}
	}()
	return func() int64 {
		before := arrived.Load()
		time.Sleep(time.Second)
		return arrived.Load() - before
	}
}

// longestQueue is the longest that a message from the dialer would wait for the line, over the next span.
func (r *router) longestQueue(span time.Duration) (longest time.Duration) {
	for range span / time.Millisecond {
		time.Sleep(time.Millisecond)
		r.set(func() { longest = max(longest, time.Until(r.lineFree)) })
	}
	return longest
}

func TestTheWindowFillsALongPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 60e6, 100*time.Millisecond })
		measure := upload(r)
		measure()
		if got := measure(); got < 57e6 {
			t.Errorf("%d bytes a second", got)
		}
	})
}

func TestFastUploadsThatStallInTurnStayWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 24 << 20
		r := newRouterWithin(t, memory.NewBudgetOf(budget, func() { t.Error("a flow was shed") }))
		r.set(func() { r.rate, r.delay = 200e6, 10*time.Millisecond })
		const readAtFirst = 2 << 20
		data := noise(1, 4<<20)
		var stalled []*Circuit
		rest := map[*Circuit][]byte{}
		// Flows are added until memory is so short that one sends no bulk message.
		for sentBulk := new(atomic.Bool); len(stalled) == 0 || sentBulk.Swap(false); {
			if len(stalled)*bulkMessage > budget/6 {
				t.Fatalf("%d flows may hold a bulk message each, which is more than the pool", len(stalled))
			}
			dialed, hosted := r.pair(false)
			go func() {
				for left := data; len(left) > 0; {
					dialed.AwaitRoom()
					size := min(dialed.Room(), len(left))
					if size > largeMessage {
						sentBulk.Store(true)
					}
					_, _ = dialed.Write(left[:size])
					left = left[size:]
				}
				_ = dialed.Close()
			}()
			read := 0
			for read < readAtFirst {
				message, err := hosted.Next()
				if err != nil || read == 0 && len(message) > largeMessage {
					t.Fatalf("a message of %d bytes after %d: %v", len(message), read, err)
				}
				read += len(message)
			}
			stalled, rest[hosted] = append(stalled, hosted), data[read:]
			time.Sleep(time.Second)
		}
		time.Sleep(2 * peerTimeout)
		if len(stalled) == 1 {
			t.Error("a fast upload sent no bulk message")
		}
		for _, hosted := range stalled {
			wantWhole(t, hosted, rest[hosted])
			hosted.Abort()
		}
	})
}

func TestTheWindowFollowsAPathThatBecomesLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 10e6, time.Millisecond })
		measure := upload(r)
		measure()
		r.set(func() { r.delay = 100 * time.Millisecond })
		time.Sleep(3 * time.Second)
		if got := measure(); got < 9e6 {
			t.Errorf("%d bytes a second", got)
		}
	})
}

func TestABulkTransferKeepsASlowPathsQueueBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 1e6, 10*time.Millisecond })
		measure := upload(r)
		time.Sleep(3 * time.Second)
		for range 10 {
			if queue := r.longestQueue(2 * time.Second); queue > 700*time.Millisecond { // the largest window would make 7 s
				t.Fatalf("a queue of %s", queue)
			}
			if got := measure(); got < 0.9e6 {
				t.Fatalf("%d bytes a second", got)
			}
		}
	})
}
