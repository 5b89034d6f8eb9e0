package link

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// tcpRTOMin is TCP_RTO_MIN_US of Linux 6.15, which x/sys does not have yet.
	tcpRTOMin = 45
	// minRetransmitTimeout replaces the kernel's 200 ms, and is still above the 40 ms for which Linux delays an ACK.
	// The kernel adds it to the round trip.
	minRetransmitTimeout = 60 * time.Millisecond
)

// retransmitSoon shortens TCP's pause after a loss, in which every flow of the link waits. An older kernel keeps its default.
func retransmitSoon(raw syscall.RawConn) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, tcpRTOMin, int(minRetransmitTimeout.Microseconds()))
	})
}
