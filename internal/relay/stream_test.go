package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/loopback"
)

func startStream(ctx context.Context, t testing.TB, far *circuit) (app *net.TCPConn, meter *Meter, result chan error) {
	app, local := loopback.Pair(t)
	meter, result = &Meter{Parent: &Meter{}}, make(chan error, 1)
	go func() { result <- Stream(ctx, local, far, meter) }()
	return app, meter, result
}

func drain(messages chan []byte) (all []byte) {
	for message := range messages {
		all = append(all, message...)
	}
	return all
}

func TestEachSideMayFinishFirst(t *testing.T) {
	for _, appFirst := range []bool{true, false} {
		far := newCircuit()
		app, meter, result := startStream(t.Context(), t, far)
		ask := func() {
			_, _ = app.Write([]byte("question"))
			_ = app.CloseWrite()
			if got := drain(far.out); string(got) != "question" {
				t.Errorf("the far side got %q", got)
			}
		}
		if appFirst {
			ask()
		}
		far.in <- []byte("answer")
		close(far.in)
		if got, err := io.ReadAll(app); string(got) != "answer" || err != nil {
			t.Errorf("the application got %q, %v", got, err)
		}
		if !appFirst {
			ask()
		}
		if err := <-result; err != nil || far.aborted || meter.Sent.Load() != 8 || meter.Parent.Received.Load() != 6 {
			t.Errorf("ended with %v, aborted %t, sent %d, received %d", err, far.aborted, meter.Sent.Load(), meter.Parent.Received.Load())
		}
	}
}

func TestABrokenCircuitIsAResetAfterWhatDidArrive(t *testing.T) {
	far := newCircuit()
	app, _, result := startStream(t.Context(), t, far)
	part := bytes.Repeat([]byte("x"), 1<<20)
	go func() {
		far.in <- part
		close(far.breaking)
	}()
	if got, err := io.ReadAll(app); !errors.Is(err, syscall.ECONNRESET) || !bytes.Equal(got, part) {
		t.Errorf("got %d bytes, then %v", len(got), err)
	}
	if err := <-result; !errors.Is(err, errBroken) || LeftLocally(err) {
		t.Errorf("ended with %v", err)
	}
}

func TestCancellingResetsBothSides(t *testing.T) {
	far := newCircuit()
	ctx, cancel := context.WithCancelCause(t.Context())
	app, _, result := startStream(ctx, t, far)
	cancel(errBroken)
	if _, err := io.ReadAll(app); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the application got %v", err)
	}
	if err := <-result; !errors.Is(err, errBroken) || !far.aborted {
		t.Errorf("ended with %v, aborted %t", err, far.aborted)
	}
}

// The kernel tells of a reset once, to the reader or to the writer, whichever comes first.
func TestAnApplicationsResetNeverBecomesAFIN(t *testing.T) {
	chunk := make([]byte, 64<<10)
	for range 300 {
		far := newCircuit()
		app, _, result := startStream(t.Context(), t, far)
		go func() {
			for {
				select {
				case far.in <- chunk:
				case <-far.ended:
					return
				}
			}
		}()
		_, _ = io.CopyN(io.Discard, app, 100<<10)
		Reset(app)
		err := <-result
		finished := true
		far.finish.Do(func() { finished = false })
		if finished || !far.aborted || !LeftLocally(err) {
			t.Fatalf("FIN sent %t, aborted %t, ended with %v", finished, far.aborted, err)
		}
	}
}

func TestAPeerThatFinishedAndLeftEndsTheFlow(t *testing.T) {
	far := newCircuit()
	app, _, result := startStream(t.Context(), t, far)
	far.in <- []byte("goodbye")
	close(far.in)
	far.leave()
	if err := <-result; err != nil { // although the application has not closed
		t.Error(err)
	}
	if got, err := io.ReadAll(app); string(got) != "goodbye" || err != nil {
		t.Errorf("the application got %q, %v", got, err)
	}
}

func TestAWriterWhosePeerLeftIsResetEvenIfItNeverReads(t *testing.T) {
	t.Parallel()
	far := newCircuit()
	app, _, result := startStream(t.Context(), t, far)
	far.leave()
	var err error
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = app.Write(chunk)
	}
	if err := <-result; !errors.Is(err, errBroken) {
		t.Errorf("ended with %v", err)
	}
}

func BenchmarkStreamUpload(b *testing.B) {
	far := newCircuit()
	far.discard = true
	app, _, _ := startStream(b.Context(), b, far)
	chunk := make([]byte, 64<<10)
	b.SetBytes(int64(len(chunk)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := app.Write(chunk); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkStreamRoundTrip(b *testing.B) {
	far := newCircuit()
	app, _, _ := startStream(b.Context(), b, far)
	message := make([]byte, 100)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = app.Write(message)
		far.in <- <-far.out
		if _, err := io.ReadFull(app, message); err != nil {
			b.Fatal(err)
		}
	}
}
