//go:build linux

// Package sandbox runs a program again in user, mount, network and process namespaces of its own, and makes further
// network namespaces there. It needs no privilege and no other program, and nothing in it outlives that run.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// scratchVariable marks a process as the sandboxed one, and names its scratch directory.
const scratchVariable = "TESTNET_SANDBOX"

// ErrUnavailable means that this machine does not let the user have the namespaces.
var ErrUnavailable = errors.New("user namespaces are unavailable: run as root, or allow them " +
	"(sysctl user.max_user_namespaces, kernel.unprivileged_userns_clone or kernel.apparmor_restrict_unprivileged_userns; " +
	"in a container, --privileged)")

var errOutside = errors.New("sandbox: not inside one")

// Inside reports whether this process was started by Run.
func Inside() bool { return os.Getenv(scratchVariable) != "" && os.Getpid() == 1 }

// Run runs cmd in new namespaces, as their root and first process. The command calls Prepare first.
func Run(cmd *exec.Cmd) error {
	scratch, err := os.MkdirTemp("", "testnet")
	if err != nil {
		return fmt.Errorf("sandbox: %w", err)
	}
	defer os.RemoveAll(scratch)
	cmd.Env = append(cmd.Environ(), scratchVariable+"="+scratch, "TMPDIR="+scratch)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Pdeathsig:   unix.SIGKILL,
	}
	runtime.LockOSThread() // the signal comes when this thread ends, not the process
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return unavailable(err)
	}
	return cmd.Wait()
}

// Prepare finishes the sandbox from inside: its own /proc, a temporary directory in memory, and loopback.
func Prepare() error {
	if !Inside() {
		return errOutside
	}
	for _, mount := range []struct {
		kind, target string
		flags        uintptr
	}{
		{"", "/", unix.MS_REC | unix.MS_PRIVATE},
		{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
		{"tmpfs", os.Getenv(scratchVariable), 0},
	} {
		if err := unix.Mount(mount.kind, mount.target, mount.kind, mount.flags, ""); err != nil {
			return unavailable(fmt.Errorf("mount %s: %w", mount.target, err))
		}
	}
	return raiseLoopback()
}

// Cover shows the file at source in the place of target, in the calling thread's mount namespace.
func Cover(target, source string) error {
	if !Inside() {
		return errOutside
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func raiseLoopback() error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	return nil
}

// unavailable marks the errors with which a kernel or a security module refuses namespaces.
func unavailable(err error) error {
	for _, refusal := range []error{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EINVAL, unix.ENOSYS} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	return fmt.Errorf("sandbox: %w", err)
}
