package rawio

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/loopback"
)

func pair(t *testing.T) (ours *Conn, theirs *net.TCPConn) {
	t.Helper()
	dialled, accepted := loopback.Pair(t)
	return Wrap(dialled).(*Conn), accepted
}

func TestMoreThanTheSocketHoldsArrivesWhole(t *testing.T) {
	ours, theirs := pair(t)
	_ = ours.SetWriteBuffer(64 << 10)
	go func() {
		_, _ = io.Copy(theirs, theirs)
		theirs.Close()
	}()
	sent := make([]byte, 4<<20)
	_, _ = rand.Read(sent)
	written := make(chan int)
	go func() {
		n, _ := ours.Write(sent)
		_ = ours.CloseWrite()
		written <- n
	}()
	echoed, err := io.ReadAll(ours)
	if n := <-written; err != nil || n != len(sent) || !bytes.Equal(echoed, sent) {
		t.Fatalf("wrote %d of %d bytes, and read %d: %v", n, len(sent), len(echoed), err)
	}
}

func TestAResetIsNoEnd(t *testing.T) {
	ours, theirs := pair(t)
	_ = theirs.SetLinger(0)
	theirs.Close()
	if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("Read: %v", err)
	}
	if _, err := ours.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("Write: %v", err)
	}
}

func TestDeadlinesAndCloseEndAWait(t *testing.T) {
	ours, _ := pair(t)
	_ = ours.SetDeadline(time.Now().Add(20 * time.Millisecond))
	if n, err := ours.Write(make([]byte, 64<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("Write took %d bytes: %v", n, err)
	}
	_ = ours.SetDeadline(time.Time{})
	time.AfterFunc(20*time.Millisecond, func() { ours.Close() })
	if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Read: %v", err)
	}
}
