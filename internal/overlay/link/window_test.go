package link

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// upload sends on a new circuit as the relay would, until the test ends. It returns a way to measure the rate.
func upload(r *router) (bytesInNextSecond func() int64) {
	dialed, hosted := r.pair(false)
	var arrived atomic.Int64
	go func() {
		for message, err := make([]byte, largeMessage), error(nil); err == nil; {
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

func TestABulkTransferKeepsASlowPathsQueueShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 1e6, 10*time.Millisecond })
		dialed, hosted := r.pair(false)
		measure := upload(r)
		time.Sleep(3 * time.Second)
		for range 30 {
			began := time.Now()
			_, _ = dialed.Write([]byte("request"))
			if _, err := hosted.Next(); err != nil || time.Since(began) > 400*time.Millisecond {
				t.Fatalf("a request took %s: %v", time.Since(began), err)
			}
			if got := measure(); got < 0.9e6 {
				t.Fatalf("%d bytes a second", got)
			}
		}
	})
}
