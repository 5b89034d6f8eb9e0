package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// lossGrace is how long a flow that has lost data in one direction may go on delivering the other, such as the error
// page of a server that refused an upload.
const lossGrace = 5 * time.Second

// Stream copies both ways until both sides have finished, one of them breaks, or ctx ends. It closes local and far.
// Each side gets a clean end only after every byte of the other; anything else reaches it as a reset.
//
// The caller's goroutine does the upload. The download has one only while far has data, which halves the stacks of an
// idle stream.
func Stream(ctx context.Context, local *net.TCPConn, far Circuit, meter *Meter) error {
	s := newStream(ctx, local, far, meter)
	go s.resume()
	s.uploaded <- s.upload()
	return <-s.ended
}

func newStream(ctx context.Context, local *net.TCPConn, far Circuit, meter *Meter) *stream {
	s := &stream{ctx: ctx, local: newTCPSocket(local, far.Account()), far: far, meter: meter, uploaded: make(chan error, 1), ended: make(chan error, 1)}
	// With a linger of 0 every close is a reset, even the kernel's after a SIGKILL. finish undoes this for a clean end.
	_ = local.SetLinger(0)
	s.unwatch = context.AfterFunc(ctx, func() { s.reset(context.Cause(ctx)) })
	far.Account().OnShed(func() { s.reset(memory.ErrShed) })
	far.OnLoss(s.resetSoon)
	s.resume = func() {
		if err := s.download(); !errors.Is(err, ErrPaused) {
			s.ended <- s.end(err)
		}
	}
	return s
}

// end follows the download, which returned err. It closes both sides, and returns the stream's outcome.
func (s *stream) end(err error) error {
	defer s.abort()
	defer s.unwatch()
	if err == nil || errors.Is(err, syscall.EPIPE) {
		err = s.finish()
	}
	if err == nil {
		return nil
	}
	if why := s.resetBy.Load(); why != nil {
		return *why
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	s.resetSoon(err)
	flush(s.ctx, s.local.raw)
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
	local *tcpSocket
	far   Circuit
	meter *Meter
	lost  sync.Once

	ctx     context.Context // its end resets the stream, until unwatch
	unwatch func() bool
	resetBy atomic.Pointer[error] // the first cause that reset was given

	resume          func() // goes on with the download, and ends the stream after it
	uploaded, ended chan error
}

func (s *stream) abort() {
	s.far.Abort()
	_ = s.local.Close()
}

func (s *stream) reset(why error) {
	s.resetBy.CompareAndSwap(nil, &why)
	s.abort()
}

// resetSoon resets the stream after lossGrace, unless it has ended by then.
func (s *stream) resetSoon(why error) {
	s.lost.Do(func() { time.AfterFunc(lossGrace, func() { s.reset(why) }) })
}

// finish waits for the upload once the download is over, and closes both sides cleanly if nothing was lost.
func (s *stream) finish() error {
	var err error
	select {
	case err = <-s.uploaded:
	case <-s.far.Done():
		_ = s.local.SetReadDeadline(time.Unix(1, 0)) // stops the upload, since the far side takes no more
		err = <-s.uploaded
	}
	if err != nil {
		return err
	}
	if err := s.far.Close(); err != nil {
		return err
	}
	_ = s.local.conn.SetLinger(-1)
	return nil
}

func (s *stream) download() error {
	for {
		data, err := s.far.NextJoined(s.resume)
		if errors.Is(err, io.EOF) {
			_ = s.local.conn.CloseWrite() // fails only on a dead socket, which upload reports
			return nil
		}
		if err != nil {
			return err
		}
		n, err := s.local.Write(data)
		s.meter.AddReceived(n)
		if err != nil {
			s.resetSoon(err)
			return err
		}
	}
}

func (s *stream) upload() error {
	in := newReader(s.local.raw, s.far.Room)
	for {
		data, err := in.read()
		switch {
		case errors.Is(err, errNoRoom):
			s.far.Account().Moved() // the socket will now fill, and so needs measuring
			s.far.AwaitRoom()
			continue
		case err != nil:
			return s.readFailed(err)
		case len(data) == 0:
			in.release()
			if err := s.local.hiddenReset(); err != nil {
				return s.readFailed(err)
			}
			return s.far.CloseWrite()
		}
		s.local.didRead(len(data))
		s.local.growFor(in.limit)
		_, err = s.far.Write(data)
		in.release()
		if err != nil {
			s.resetSoon(err)
			return err
		}
		s.meter.AddSent(len(data))
	}
}

func (s *stream) readFailed(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) { // set by finish
		return nil
	}
	s.reset(err)
	return err
}

// flush waits until the peer has what was written to socket, which a reset would throw away.
func flush(ctx context.Context, socket syscall.RawConn) {
	for pause := time.Millisecond; unsent(socket) > 0 && retry.Sleep(ctx, pause, nil); {
		pause = min(2*pause, 100*time.Millisecond)
	}
}
