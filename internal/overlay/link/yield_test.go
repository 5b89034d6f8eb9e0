package link

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/openziti/sdk-golang/xgress"
)

// queued is how long a message from the dialer would now wait for the line.
func (r *router) queued() (wait time.Duration) {
	r.set(func() { wait = time.Until(r.lineFree) })
	return wait
}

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
		"a receiver":                         {receiver, 50 * time.Microsecond, 3 * time.Millisecond, yieldRate},
		"a receiver on a long path does not": {receiver, 10 * time.Millisecond, time.Second, 95e6},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRouter(t)
				r.set(func() { r.rate, r.delay = 100e6, c.delay })
				measure := upload(r)
				time.Sleep(500 * time.Millisecond)
				if r.queued() < queueSlack*3/4 {
					t.Errorf("alone, it keeps a queue of only %s", r.queued())
				}
				rate := make(chan int64)
				go func() { rate <- measure() }()
				for i := range 20 {
					c.end(r).smallFlows.Note()
					time.Sleep(50 * time.Millisecond)
					if i > 2 && r.queued() > c.mostQueue {
						t.Errorf("a queue of %s", r.queued())
					}
				}
				if got := <-rate; got < c.leastRate {
					t.Errorf("%d bytes a second", got)
				}
				time.Sleep(2 * yieldFor)
				if r.queued() < queueSlack*3/4 {
					t.Errorf("it still yields, with a queue of %s", r.queued())
				}
			})
		})
	}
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
