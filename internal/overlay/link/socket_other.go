//go:build !linux

package link

import "syscall"

// limitUnsent leaves the kernel's queue as it is here.
func limitUnsent(syscall.Conn) {}
