package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// lastWords is how long a flow that has lost data in one direction may go on delivering the other, such as the error
// page of a server that refused an upload.
const lastWords = 5 * time.Second

// Stream copies both ways until both sides have finished, one of them breaks, or ctx ends. It closes local and far.
// Each side gets a clean end only after every byte of the other; anything else reaches it as a reset.
func Stream(ctx context.Context, local *net.TCPConn, far Circuit, meter *Meter) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &stream{local: local, far: budgeted(far), meter: meter, cancel: cancel}
	// With no linger, any close but our own clean one is a reset, the kernel's after a SIGKILL included.
	_ = local.SetLinger(0)
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	var err error
	s.socket, err = newTCPSocket(local, s.far.Account())
	if err != nil {
		return err
	}
	s.far.Account().Watch(watched{s.socket, cancel})
	far.OnLoss(s.doom)

	uploaded := make(chan error, 1)
	go func() { uploaded <- s.upload() }()
	err = s.download()
	if err == nil || errors.Is(err, syscall.EPIPE) {
		err = s.finish(uploaded)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.doom(err)
	flush(ctx, local)
	return err
}

// Reset closes conn so that its peer sees a failure, not an end.
func Reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// LeftLocally reports whether a stream ended because its local side reset it or stopped reading. Applications do that
// all the time, and it says nothing about the network.
func LeftLocally(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

type stream struct {
	local  *net.TCPConn
	socket *tcpSocket // local again, with its buffers kept within the budget
	far    Budgeted
	meter  *Meter
	cancel context.CancelCauseFunc
	doomed sync.Once

	writing  sync.Mutex // held across each write to local
	writeErr error
}

func (s *stream) abort() {
	s.far.Abort()
	_ = s.local.Close()
}

// doom ends the stream soon, if it has not ended by itself.
func (s *stream) doom(why error) {
	s.doomed.Do(func() { time.AfterFunc(lastWords, func() { s.cancel(why) }) })
}

// finish waits for the upload once the download is over, and closes both sides cleanly if nothing was lost.
func (s *stream) finish(uploaded <-chan error) error {
	var err error
	select {
	case err = <-uploaded:
	case <-s.far.Done():
		_ = s.local.SetReadDeadline(time.Unix(1, 0))
		err = <-uploaded
	}
	if err != nil {
		return err
	}
	if err := s.far.Close(); err != nil {
		return err
	}
	_ = s.local.SetLinger(-1)
	return nil
}

func (s *stream) download() error {
	for {
		data, err := s.far.NextJoined()
		if errors.Is(err, io.EOF) {
			_ = s.local.CloseWrite() // fails only on a dead socket, which upload reports
			return nil
		}
		if err != nil {
			return err
		}
		s.writing.Lock()
		n, err := s.socket.write(data)
		s.writeErr = err
		s.writing.Unlock()
		s.meter.AddReceived(n)
		if err != nil {
			s.doom(err)
			return err
		}
	}
}

func (s *stream) upload() error {
	in := newReader(s.socket.raw, s.far.Room)
	for {
		data, err := in.read()
		switch {
		case errors.Is(err, errNoRoom):
			s.socket.readBlocked()
			s.far.AwaitRoom()
			continue
		case err != nil:
			return s.readFailed(err)
		case len(data) == 0:
			in.release()
			if err := s.swallowedReset(in.raw); err != nil {
				return s.readFailed(err)
			}
			return s.far.CloseWrite()
		}
		s.socket.didRead(len(data))
		s.socket.growFor(in.limit)
		_, err = s.far.Write(data)
		in.release()
		if err != nil {
			s.doom(err)
			return err
		}
		s.meter.AddSent(len(data))
	}
}

func (s *stream) readFailed(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) { // set by finish
		return nil
	}
	s.cancel(err)
	return err
}

// swallowedReset tells a true end of input from a false one. The kernel reports a reset once: if a write took that
// report, a read finds what looks like a clean end. EPIPE means that a FIN did come first.
func (s *stream) swallowedReset(raw syscall.RawConn) error {
	var gone error
	if err := raw.Control(func(fd uintptr) { _, gone = syscall.Getpeername(int(fd)) }); err != nil || gone == nil {
		return err
	}
	s.writing.Lock() // a write to a dead socket does not block
	defer s.writing.Unlock()
	if errors.Is(s.writeErr, syscall.EPIPE) {
		return nil
	}
	return s.writeErr
}

// flush waits until the peer has what was written to conn, which a reset would throw away.
func flush(ctx context.Context, conn *net.TCPConn) {
	for pause := time.Millisecond; unsent(conn) > 0 && retry.Sleep(ctx, pause, nil); {
		pause = min(2*pause, 100*time.Millisecond)
	}
}
