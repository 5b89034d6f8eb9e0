package link

import (
	"bufio"
	"crypto/tls"
	"net"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/rawio"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
)

const (
	// socketReadBuffer lets one system call fetch several TLS records.
	socketReadBuffer = 64 << 10
	// unsentLimit is how much may wait in the kernel for a slow path. The rest waits in its circuits, where a small
	// request can overtake a bulk transfer.
	unsentLimit = 32 << 10
	// Every flow of the link waits while TCP repairs a loss. minRetransmitTimeout replaces the kernel's 200 ms for that,
	// and is still above the 40 ms for which Linux delays an ACK.
	minRetransmitTimeout = 60 * time.Millisecond
	// tcpRTOMin is Linux 6.15's TCP_RTO_MIN_US, which x/sys does not have. An older kernel refuses it, and keeps its default.
	tcpRTOMin = 45
)

// socket buffers both directions under a link's TLS, which would otherwise make a system call for each record of 16 KiB.
type socket struct {
	net.Conn
	in *bufio.Reader

	mu        sync.Mutex // guards the rest. TLS also writes from the reader's goroutine, and when it closes.
	gathering bool       // writeAtOnce is collecting records
	gathered  []byte
}

// Buffered wraps the connection on which a link's TLS is about to start. A link works without it, but more slowly.
func Buffered(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		raw, _ := tcp.SyscallConn() // fails only for a nil conn
		relay.LimitUnsent(raw, unsentLimit)
		if runtime.GOOS == "linux" {
			_ = raw.Control(func(fd uintptr) {
				_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpRTOMin, int(minRetransmitTimeout.Microseconds()))
			})
		}
	}
	conn = rawio.Wrap(conn)
	return &socket{Conn: conn, in: bufio.NewReaderSize(conn, socketReadBuffer)}
}

func (s *socket) Read(p []byte) (int, error) { return s.in.Read(p) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.gathering {
		return s.Conn.Write(p)
	}
	s.gathered = append(s.gathered, p...)
	return len(p), nil
}

// writeAtOnce writes data to conn, in one system call if conn is TLS over a Buffered connection.
func writeAtOnce(conn net.Conn, data []byte) error {
	var s *socket
	if secured, ok := conn.(*tls.Conn); ok {
		s, _ = secured.NetConn().(*socket)
	}
	if s == nil {
		_, err := conn.Write(data)
		return err
	}
	s.mu.Lock()
	s.gathering = true
	s.mu.Unlock()
	_, err := conn.Write(data)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		_, err = s.Conn.Write(s.gathered)
	}
	s.gathering, s.gathered = false, s.gathered[:0]
	return err
}
