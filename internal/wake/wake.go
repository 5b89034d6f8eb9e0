// Package wake notices that the process has been paused, as when a microVM hibernates or a laptop sleeps. Its sockets
// then still look open although their far ends may be gone, and its tokens may have expired.
package wake

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// sampleEvery is how often the wall clock is read.
	sampleEvery = time.Second
	// minJump is far above what NTP corrects at once, or what a busy scheduler delays a timer.
	minJump = 5 * time.Second
)

// Watch calls woke after each SIGCONT and each jump of the wall clock, until ctx ends.
func Watch(ctx context.Context, woke func(cause string)) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	watch(ctx, continued, func() time.Time { return time.Now().Round(0) }, woke)
}

func watch(ctx context.Context, continued <-chan os.Signal, wallClock func() time.Time, woke func(cause string)) {
	samples := time.NewTicker(sampleEvery)
	defer samples.Stop()
	for {
		before := wallClock()
		select {
		case <-ctx.Done():
			return
		case <-continued:
			woke("SIGCONT")
		case <-samples.C:
			if jump := wallClock().Sub(before); jump.Abs() >= minJump {
				woke("the clock jumped by " + jump.Round(time.Second).String())
			}
		}
	}
}
