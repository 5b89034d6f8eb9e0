package sidecar

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// ringAlarm sends to alarm when the wall clock passes first, and each interval after that, until ctx ends. If the kernel
// has no timerfd, it returns at once.
//
// A ring on the beat also makes Go's own timers punctual. They wait in epoll, which oversleeps by up to a thousandth of
// the pause, and meanwhile Go's monitor thread wakes again and again.
func ringAlarm(ctx context.Context, alarm retry.Nudge, first time.Time, interval time.Duration) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return
	}
	timer := os.NewFile(uintptr(fd), "alarm")
	defer timer.Close()
	times := unix.ItimerSpec{Value: unix.NsecToTimespec(first.UnixNano()), Interval: unix.NsecToTimespec(interval.Nanoseconds())}
	if unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &times, nil) != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = timer.SetDeadline(time.Now()) })()
	for rings := make([]byte, 8); ; alarm.Send() {
		if _, err := timer.Read(rings); err != nil {
			return
		}
	}
}

// setTimerSlack lets the kernel end each thread's sleeps this much late. It fails in a binary with cgo.
func setTimerSlack(slack time.Duration) error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0); errno != 0 {
		return errno
	}
	return nil
}
