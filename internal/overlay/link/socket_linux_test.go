package link

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/loopback"
)

func TestALinksSocketIsSetUpForSmallRequests(t *testing.T) {
	conn, _ := loopback.Pair(t)
	defer Buffered(conn).Close()
	raw, _ := conn.SyscallConn()
	err := raw.Control(func(fd uintptr) {
		if got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT); got != unsentLimit {
			t.Errorf("%d bytes may wait unsent: %v", got, err)
		}
		got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, tcpRTOMin)
		if !errors.Is(err, unix.ENOPROTOOPT) && (got == 0 || got > 100_000) { // the kernel rounds it to its own ticks
			t.Errorf("the least retransmission timeout is %d µs: %v", got, err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
