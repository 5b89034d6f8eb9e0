package link

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openziti/sdk-golang/xgress"
)

func TestABulkTransferYieldsToTheSmallFlowsOfEitherEnd(t *testing.T) {
	sender, receiver := func(r *router) *Link { return r.dialer.Link }, func(r *router) *Link { return r.host.Link }
	for name, c := range map[string]struct {
		end       func(*router) *Link
		delay     time.Duration
		mostQueue time.Duration
		leastRate int64
	}{
		"a sender":                           {sender, 200 * time.Microsecond, 3 * time.Millisecond, 95e6},
		"a sender still fills a long path":   {sender, 10 * time.Millisecond, 30 * time.Millisecond, 95e6},
		"a receiver, in lockstep":            {receiver, 50 * time.Microsecond, 500 * time.Microsecond, yieldRate},
		"a receiver, when lockstep is slow":  {receiver, 500 * time.Microsecond, 3 * time.Millisecond, 95e6},
		"a receiver still fills a long path": {receiver, 10 * time.Millisecond, 30 * time.Millisecond, 95e6},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRouter(t)
				r.set(func() { r.rate, r.delay = 100e6, c.delay })
				measure := upload(r)
				if queue := r.longestQueue(300 * time.Millisecond); queue < queueSlack {
					t.Errorf("alone, it keeps a queue of only %s", queue)
				}
				rate := make(chan int64)
				go func() { rate <- measure() }()
				for i := range 20 {
					c.end(r).smallFlows.Note()
					if queue := r.longestQueue(50 * time.Millisecond); i > 3 && queue > c.mostQueue {
						t.Errorf("a queue of %s", queue)
					}
				}
				if got := <-rate; got < c.leastRate {
					t.Errorf("%d bytes a second", got)
				}
				time.Sleep(yieldFor)
				if queue := r.longestQueue(200 * time.Millisecond); queue < queueSlack {
					t.Errorf("it still yields, with a queue of %s", queue)
				}
			})
		})
	}
}

func TestAReceiverKeepsToLockstepWhileThatIsFastEnough(t *testing.T) {
	const pathRTT, enough = time.Millisecond, yieldRate / 1000
	var y receiverYield
	now := time.Now()
	want := func(lockstep bool, payloads, size int, when string) {
		t.Helper()
		for range payloads {
			y.received(size, true, pathRTT, now)
		}
		if y.lockstep != lockstep {
			t.Fatalf("lockstep is %t %s", y.lockstep, when)
		}
	}
	want(false, 1, enough-1, "with a payload that is too small")
	want(true, 1, enough, "with a payload that is large enough")
	for range 100 {
		want(true, 1, 1, "after one short payload among large ones")
		want(true, 1, 2*enough, "after it has caught up")
	}
	want(false, yieldTrial+1, 1, "after a run of short payloads")
	now = now.Add(yieldRetry / 2)
	want(false, 1, 2*enough, "soon after it gave up")
	now = now.Add(yieldRetry)
	want(true, 1, 2*enough, "long after it gave up")
}

func TestOnlyTheSmallMessagesOfOtherFlowsMakeABulkTransferYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 10e6, time.Millisecond })
		bulk, hostedBulk := r.pair(false)
		small, _ := r.pair(false)
		go func() {
			for {
				if _, err := hostedBulk.Next(); err != nil {
					return
				}
			}
		}()
		yields := func(also func()) bool {
			for range 200 {
				_, _ = bulk.Write(make([]byte, largeMessage))
				also()
			}
			bulk.mu.Lock()
			defer bulk.mu.Unlock()
			return bulk.yields(time.Now())
		}
		if yields(func() { _, _ = bulk.Write([]byte("token")) }) {
			t.Error("it yields to its own small messages")
		}
		if yields(func() { small.receivePayload(payload{flags: xgress.PayloadFlagOriginator}) }) {
			t.Error("it yields to another flow's probes")
		}
		if !yields(func() { _, _ = small.Write([]byte("token")) }) {
			t.Error("it does not yield to another flow")
		}
	})
}

func TestAYieldingReceiverLetsItsSenderClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRouter(t)
		r.set(func() { r.rate, r.delay = 10e6, 10*time.Millisecond })
		dialed, hosted := r.pair(false)
		data, closed := noise(1, 2<<20), make(chan error)
		go func() {
			for message := range slices.Chunk(data, largeMessage) {
				r.host.smallFlows.Note()
				_, _ = dialed.Write(message)
			}
			closed <- dialed.Close()
		}()
		wantWhole(t, hosted, data)
		hosted.mu.Lock()
		yielded, read := hosted.in.yield.wanted, time.Now()
		hosted.mu.Unlock()
		if err := <-closed; err != nil || !yielded || time.Since(read) > yieldFor/4 {
			t.Errorf("it closed after %s with %v, and yielding was %t", time.Since(read), err, yielded)
		}
	})
}
