package relay

import (
	"bytes"
	"io"
	"net"
	"sync"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

// direct is a TCP connection that stands where a circuit would. Its stream has only the local side.
type direct struct {
	socket stream
	in     *reader
	ended  sync.Once
	done   chan struct{}
}

// Direct returns conn as a Circuit, so that a stream which does not use the overlay is also whole or reset.
// It closes conn if it fails.
func Direct(conn *net.TCPConn, _ *memory.Budget) (Circuit, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		Reset(conn)
		return nil, err
	}
	_ = conn.SetLinger(0) // until Close
	return &direct{socket: stream{local: conn}, in: newReader(raw, anyRoom), done: make(chan struct{})}, nil
}

func (d *direct) Next() ([]byte, error) {
	data, err := d.in.read()
	if err != nil {
		return nil, err
	}
	defer d.in.release()
	if len(data) > 0 {
		return bytes.Clone(data), nil
	}
	if err := d.socket.swallowedReset(d.in.raw); err != nil {
		return nil, err
	}
	return nil, io.EOF
}

func (d *direct) Write(data []byte) (int, error) {
	d.socket.writing.Lock()
	defer d.socket.writing.Unlock()
	n, err := d.socket.local.Write(data)
	if d.socket.writeErr == nil {
		d.socket.writeErr = err
	}
	return n, err
}

func (d *direct) CloseWrite() error {
	_ = d.socket.local.CloseWrite() // fails only on a dead socket, which Next reports
	return nil
}

// Close leaves what is unsent to the kernel.
func (d *direct) Close() error {
	_ = d.socket.local.SetLinger(-1)
	d.Abort()
	return nil
}

func (d *direct) Abort() {
	d.ended.Do(func() {
		_ = d.socket.local.Close()
		close(d.done)
	})
}

func (d *direct) Done() <-chan struct{} { return d.done }

// OnLoss never calls its function, because a socket reports a loss only to Next and Write.
func (*direct) OnLoss(func(error)) {}
