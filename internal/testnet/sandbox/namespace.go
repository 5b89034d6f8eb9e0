//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNetwork = "/proc/thread-self/ns/net"

// Namespace is a network namespace. Its maker closes it.
type Namespace struct{ file *os.File }

// NewNamespace makes a network namespace that has only loopback.
func NewNamespace() (*Namespace, error) {
	if !Inside() {
		return nil, errOutside
	}
	made := new(Namespace)
	err := onDisposableThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("new network namespace: %w", err)
		}
		made.file, err = os.Open(threadNetwork)
		if err != nil {
			return err
		}
		return raiseLoopback()
	})
	return made, err
}

// Fd refers to the namespace until Close.
func (n *Namespace) Fd() int { return int(n.file.Fd()) }

// Close lets the namespace go once its last process and socket have.
func (n *Namespace) Close() error { return n.file.Close() }

// Do calls f on a thread inside the namespace. The sockets that f makes stay there; goroutines that it starts do not.
func (n *Namespace) Do(f func() error) error {
	return onDisposableThread(func() error {
		if err := n.enter(); err != nil {
			return err
		}
		return f()
	})
}

func (n *Namespace) enter() error {
	if err := unix.Setns(n.Fd(), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter network namespace: %w", err)
	}
	return nil
}

// onDisposableThread calls f on a thread that ends with it, so that f may change that thread for good.
func onDisposableThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // the main thread never ends: hold it while another does the work
			defer runtime.UnlockOSThread()
			result <- onDisposableThread(f)
			return
		}
		result <- f()
	}()
	return <-result
}
