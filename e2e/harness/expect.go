//go:build linux

package harness

import (
	"context"
	"sync"
	"testing"
	"time"
)

const (
	// WaitTimeout bounds a wait for something that should take a moment, and leaves room for a very busy machine.
	WaitTimeout  = 45 * time.Second
	pollInterval = 50 * time.Millisecond
)

// Eventually calls check until it returns nil, and fails the test with its last error once WaitTimeout has passed.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	Within(t, WaitTimeout, what, check)
}

// Within is Eventually with a limit of the test's own.
func Within(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	if err := poll(limit, check); err != nil {
		t.Fatalf("waited %s for %s: %v", limit, what, err)
	}
}

// Receive takes a value from a channel, and fails the test once WaitTimeout has passed.
func Receive[T any](t testing.TB, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(WaitTimeout):
		t.Fatalf("waited %s for %s", WaitTimeout, what)
	}
	return value
}

// SideBySide runs subtests all at once, whatever -parallel says, and returns when they have ended.
func SideBySide(t *testing.T, subtests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, subtest := range subtests {
		running.Go(func() { t.Run(name, subtest) })
	}
	running.Wait()
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

func timeoutContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), WaitTimeout)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
