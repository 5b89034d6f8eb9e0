//go:build linux

package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// outputGrace is how long a process's children may hold its output open after it has ended.
const outputGrace = time.Second

// Container says what a process sees and may do. The zero value is the sandbox's own view.
type Container struct {
	Network *Namespace
	// Files maps a path to the file that is shown there.
	Files map[string]string
	// ReadOnly lists directories that appear on a read-only mount.
	ReadOnly []string
	// Confined drops every capability but those in Capabilities (unix.CAP_...).
	Confined     bool
	Capabilities []uintptr
}

// Process is a started command. Where the command had no output of its own, the Process records it.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}

	stdout, stderr, both outputBuffer
}

// Start starts cmd in the container, in a process group of its own.
func (c Container) Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = io.MultiWriter(&p.stdout, &p.both)
	}
	if cmd.Stderr == nil {
		cmd.Stderr = io.MultiWriter(&p.stderr, &p.both)
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}
	cmd.WaitDelay = outputGrace
	err := onDisposableThread(func() error {
		if err := c.enter(); err != nil {
			return err
		}
		return cmd.Start() // the child takes this thread's namespaces and bounding set
	})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // ExitCode reports it
	}()
	return p, nil
}

func (c Container) enter() error {
	if c.Network != nil {
		if err := c.Network.enter(); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("new mount namespace: %w", err)
	}
	for target, source := range c.Files {
		if err := Cover(target, source); err != nil {
			return err
		}
	}
	for _, dir := range c.ReadOnly {
		if err := Cover(dir, dir); err != nil {
			return err
		}
		if err := unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make %s read-only: %w", dir, err)
		}
	}
	// When root runs a program, the program gets the bounding set.
	for capability := uintptr(0); c.Confined; capability++ {
		if slices.Contains(c.Capabilities, capability) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the kernel's last
		} else if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	return nil
}

// Pid is valid in the sandbox's /proc.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal signals the process.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill ends the process, if it has not ended, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Done is closed when the process has ended and its output is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// ExitCode waits for the process to end. It is -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output is both streams so far, roughly in order.
func (p *Process) Output() string { return p.both.String() }

// outputBuffer is a buffer that may be read while it is written.
type outputBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *outputBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *outputBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
