//go:build linux

package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

const bufferSize = 32 << 10

// outcome is how a stream ended. A greater one is worse.
type outcome int

const (
	whole outcome = iota
	reset
	short // a clean EOF before the last byte
	hung
	corrupt
	outcomes
)

func (o outcome) String() string {
	return [outcomes]string{"whole", "reset", "silently short", "hung", "corrupt"}[o]
}

// observation is what one end saw.
type observation struct {
	outcome  outcome
	received int
	err      error
}

func (v observation) String() string {
	return fmt.Sprintf("%s after %d bytes (%v)", v.outcome, v.received, v.err)
}

var errWrongBytes = errors.New("these are not the bytes that were sent")

// end is one end of a stream. It never cuts its own output short while the socket takes it, so a short stream at the
// other end was cut by a sidecar or the overlay.
type end struct {
	conn    *net.TCPConn
	order   order
	in, out payload
	// idleTimeout is how long nothing may move in either direction.
	idleTimeout time.Duration
}

// run sends and receives, and reports what it saw. The caller closes conn.
func (e end) run() observation {
	turn, sent := make(chan struct{}), make(chan error, 1)
	go func() {
		if e.order == afterEOF || e.order == afterAll {
			<-turn
		}
		sent <- e.send()
	}()
	received, readErr := e.receive(func() { close(turn) })
	writeErr := <-sent
	return observation{classify(received, e.in.size, readErr, writeErr), received, errors.Join(readErr, writeErr)}
}

// classify names the outcome of an end whose reading stopped with readErr, which is io.EOF for a clean end.
func classify(received, want int, readErr, writeErr error) outcome {
	switch {
	case errors.Is(readErr, errWrongBytes):
		return corrupt
	case errors.Is(readErr, os.ErrDeadlineExceeded), errors.Is(writeErr, os.ErrDeadlineExceeded):
		return hung
	// The kernel reports a reset once. If a write took that report, a read finds what looks like a clean end.
	case !errors.Is(readErr, io.EOF), errors.Is(writeErr, syscall.ECONNRESET):
		return reset
	case received < want:
		return short
	case writeErr != nil:
		return reset
	}
	return whole
}

func (e end) extendDeadline() { _ = e.conn.SetDeadline(time.Now().Add(e.idleTimeout)) }

func (e end) send() error {
	source, buffer := e.out.bytes(), make([]byte, e.out.piece)
	for {
		n, _ := source.Read(buffer)
		if n == 0 {
			break
		}
		e.extendDeadline()
		if _, err := e.conn.Write(buffer[:n]); err != nil {
			return err
		}
		time.Sleep(e.out.gap)
	}
	if e.order == keepingOpen {
		return nil
	}
	return e.conn.CloseWrite()
}

// receive checks each byte until an error or EOF. It calls yield once, when it is this end's turn to send.
func (e end) receive(yield func()) (received int, err error) {
	source, size := e.in.bytes(), min(e.in.size+1, bufferSize)
	got, want := make([]byte, size), make([]byte, size)
	yielded := false
	time.Sleep(e.in.stall)
	for err == nil {
		e.extendDeadline()
		var n int
		n, err = e.conn.Read(got)
		if have, _ := io.ReadFull(source, want[:n]); !bytes.Equal(got[:n], want[:have]) {
			err = errWrongBytes
			break
		}
		received += n
		if e.order == afterAll && received == e.in.size && !yielded {
			yielded = true
			yield()
		}
		time.Sleep(e.in.lag)
	}
	if !yielded {
		yield()
	}
	return received, err
}
