//go:build !linux

package link

import "syscall"

func retransmitSoon(syscall.RawConn) {}
