package link

import (
	"errors"
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALinksSocketIsSetUpForSmallRequests(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer Buffered(conn).Close()
	raw, _ := conn.(*net.TCPConn).SyscallConn()
	err = raw.Control(func(fd uintptr) {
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
