//go:build !linux

package sidecar

import (
	"context"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// ringAlarm does nothing without Linux's timerfd.
func ringAlarm(context.Context, retry.Nudge, time.Time, time.Duration) {}

func setTimerSlack(time.Duration) error { return nil }
