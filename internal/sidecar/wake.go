package sidecar

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// minJump is far above what NTP corrects at once, or what a busy scheduler delays a timer.
const minJump = 4 * time.Second

// watchWakes calls woke after each SIGCONT and each jump of the wall clock, until ctx ends. Either means that the process
// was paused, as when a laptop sleeps: its sockets may be dead although they look open, and its tokens may have expired.
func watchWakes(ctx context.Context, woke func(cause string)) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	alarm := retry.NewNudge()
	go ringAlarm(ctx, alarm, time.Now().Add(retry.UntilBeat()), retry.Beat)
	watchClock(ctx, continued, alarm, func() time.Time { return time.Now().Round(0) }, woke)
}

// watchClock reads the wall clock at each beat, and at once when that clock has jumped past an alarm.
func watchClock(ctx context.Context, continued <-chan os.Signal, alarm retry.Nudge, wallClock func() time.Time, woke func(cause string)) {
	for {
		began, before, pause := time.Now(), wallClock(), retry.UntilBeat()
		select {
		case <-ctx.Done():
			return
		case <-continued:
			woke("SIGCONT")
			continue
		case <-alarm:
		case <-time.After(pause):
		}
		if jump := wallClock().Sub(before) - min(time.Since(began), pause); jump.Abs() >= minJump {
			woke("the clock jumped by " + jump.Round(time.Second).String())
		}
	}
}
