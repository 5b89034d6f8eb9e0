// Package rawio reads and writes non-blocking sockets without telling Go's scheduler.
//
// The scheduler takes every system call for one that may block. It wakes its monitor thread, which then polls every
// 20 µs and hands the caller's processor to another thread. A call on a non-blocking socket never blocks, and the
// sidecar makes so many that this watching would take a tenth of its CPU.
package rawio

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// Conn is a TCP connection whose Read and Write use this package. One goroutine may read while another writes.
type Conn struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is one Read or Write in progress. Keeping it in the Conn spares each call an allocation.
type transfer struct {
	attempt func(fd uintptr) (done bool)
	data    []byte
	n       int
	err     error
}

// Wrap returns a TCP connection as a Conn, and any other as it is.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, _ := tcp.SyscallConn() // fails only for a nil conn
	c := &Conn{TCPConn: tcp, raw: raw}
	c.in.attempt, c.out.attempt = c.in.read, c.out.write
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.run("read", c.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) { return c.out.run("write", c.raw.Write, p) }

func (t *transfer) run(name string, untilDone func(func(uintptr) bool) error, data []byte) (int, error) {
	t.data, t.n, t.err = data, 0, nil
	err := untilDone(t.attempt)
	t.data = nil
	if err == nil {
		err = os.NewSyscallError(name, t.err)
	}
	return t.n, err
}

func (t *transfer) read(fd uintptr) bool {
	t.n, t.err = Read(fd, t.data)
	return !errors.Is(t.err, syscall.EAGAIN)
}

func (t *transfer) write(fd uintptr) bool {
	for t.err = nil; t.err == nil && t.n < len(t.data); {
		var n int
		n, t.err = Write(fd, t.data[t.n:])
		t.n += n
	}
	return !errors.Is(t.err, syscall.EAGAIN)
}
