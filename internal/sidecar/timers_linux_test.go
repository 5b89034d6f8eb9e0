package sidecar

import (
	"context"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

func TestTheAlarmRingsByTheWallClockUntilItIsStopped(t *testing.T) {
	for _, c := range []struct {
		first    time.Time
		interval time.Duration
		rings    int
	}{
		{time.Now(), time.Millisecond, 3},
		{time.Now().Add(-time.Minute), time.Hour, 1}, // as after a jump past it
	} {
		ctx, stop := context.WithCancel(t.Context())
		alarm, ended := retry.NewNudge(), make(chan struct{})
		go func() {
			ringAlarm(ctx, alarm, c.first, c.interval)
			close(ended)
		}()
		for ring := range c.rings {
			select {
			case <-alarm:
			case <-ended:
				t.Fatalf("the alarm ended after %d of %d rings", ring, c.rings)
			}
		}
		stop()
		<-ended
	}
}
