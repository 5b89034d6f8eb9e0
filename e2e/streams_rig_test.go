//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// The services of a streamRig, named for who hosts them.
const (
	streamByRouter  = "by-router"
	streamBySidecar = "by-sidecar"
)

// streamRig is a dialling pod and a hosting pod. A test holds both ends of each stream that it opens through them.
type streamRig struct {
	*harness.Cluster
	dialer, host     *harness.Pod
	dialing, hosting *harness.Process
	services         map[string]testnet.Service

	over    <-chan struct{} // closed when the test ends
	awaited sync.Map        // from the word that an application sends first, to where the backend's end goes
}

// newStreamRig enrolls the pods, in which nothing runs yet.
func newStreamRig(t *testing.T, c *harness.Cluster) *streamRig {
	t.Helper()
	r := &streamRig{Cluster: c, over: t.Context().Done()}
	env := map[string]string{"ZITI_SIDECAR_SERVICE_POLL_RATE": "1"}
	r.dialer = c.NewPod(t, harness.PodOptions{Env: env})
	r.host = c.NewPod(t, harness.PodOptions{Env: env, Identity: testnet.Identity{Roles: []string{harness.Hosts}}})
	r.services = map[string]testnet.Service{
		streamByRouter: c.AddService(t, streamByRouter, r.backend), streamBySidecar: r.hostedIn(t, r.host, streamBySidecar),
	}
	c.PutServices(t, r.services[streamBySidecar])
	r.dialer.Enroll(t)
	r.host.Enroll(t)
	return r
}

// upStreamRig returns a rig whose services work, with the flags given to both sidecars.
func upStreamRig(t *testing.T, c *harness.Cluster, flags ...string) *streamRig {
	t.Helper()
	r := newStreamRig(t, c)
	r.run(t, flags...)
	r.await(t)
	return r
}

// hostedIn describes a service whose backend is in pod.
func (r *streamRig) hostedIn(t *testing.T, pod *harness.Pod, name string) testnet.Service {
	return harness.HostedByPod(name, harness.Intercept("tcp", name+".ziti", 80), harness.Host("tcp", pod.Serve(t, harness.AnyPort, r.backend)))
}

func (r *streamRig) run(t *testing.T, flags ...string) {
	t.Helper()
	args := append([]string{"run"}, flags...)
	r.dialing, r.hosting = r.dialer.Sidecar(t, args...), r.host.Sidecar(t, args...)
}

func (r *streamRig) kill() {
	r.dialing.Kill()
	r.hosting.Kill()
}

func (r *streamRig) sidecarIn(pod *harness.Pod) *harness.Process {
	if pod == r.host {
		return r.hosting
	}
	return r.dialing
}

func (r *streamRig) pods() []*harness.Pod { return []*harness.Pod{r.dialer, r.host} }

// await waits until every service works and both pods are ready, and says when each service first worked.
func (r *streamRig) await(t *testing.T) (took map[string]time.Duration) {
	t.Helper()
	began, took := time.Now(), map[string]time.Duration{}
	for _, name := range []string{streamByRouter, streamBySidecar} {
		harness.Eventually(t, "a request to "+name, func() error { return r.request(t, name) })
		took[name] = time.Since(began).Round(time.Millisecond)
	}
	for _, pod := range r.pods() {
		pod.AwaitProbe(t, "/readyz", http.StatusOK)
	}
	return took
}

// awaitRepair is await for the moment after a fault has gone. It also waits for both sidecars to have the controller.
func (r *streamRig) awaitRepair(t *testing.T, fault string) {
	t.Helper()
	began, took := time.Now(), r.await(t)
	for _, pod := range r.pods() {
		pod.AwaitMetric(t, "ziti_sidecar_controller_up", 1)
	}
	t.Logf("after %s: dialling worked in %s, hosting in %s, everything in %s",
		fault, took[streamByRouter], took[streamBySidecar], time.Since(began).Round(time.Millisecond))
}

func (r *streamRig) backend(conn *net.TCPConn) {
	word := make([]byte, len(rand.Text()))
	if _, err := io.ReadFull(conn, word); err != nil {
		return
	}
	if to, found := r.awaited.LoadAndDelete(string(word)); found {
		to.(chan *net.TCPConn) <- conn
		_, _ = conn.Write(word) // the application reports its absence
		<-r.over
	}
}

// streamEnds are the two sockets of one stream.
type streamEnds struct{ app, backend *net.TCPConn }

// connect opens a stream, and carries a word there and back.
func (r *streamRig) connect(t *testing.T, service string) (streamEnds, error) {
	word, accepted := rand.Text(), make(chan *net.TCPConn, 1)
	r.awaited.Store(word, accepted)
	conn, err := r.dialer.DialContext(t.Context(), "tcp", service+".ziti:80")
	if err != nil {
		return streamEnds{}, err
	}
	_ = conn.SetDeadline(time.Now().Add(harness.WaitTimeout))
	if err := streamWord(word, conn, conn); err != nil {
		return streamEnds{}, errors.Join(err, conn.Close())
	}
	ends := streamEnds{conn.(*net.TCPConn), <-accepted}
	ends.allow(harness.WaitTimeout)
	return ends, nil
}

func (r *streamRig) request(t *testing.T, service string) error {
	ends, err := r.connect(t, service)
	if err == nil {
		ends.close()
	}
	return err
}

// open fails the test unless the first attempt works. The stream is closed with the test.
func (r *streamRig) open(t *testing.T, service string) streamEnds {
	t.Helper()
	ends, err := r.connect(t, service)
	if err != nil {
		t.Fatalf("a stream to %s: %v", service, err)
	}
	t.Cleanup(ends.close)
	return ends
}

// openEach opens a stream to each service.
func (r *streamRig) openEach(t *testing.T) []streamEnds {
	t.Helper()
	return []streamEnds{r.open(t, streamByRouter), r.open(t, streamBySidecar)}
}

func (e streamEnds) close() { _, _ = e.app.Close(), e.backend.Close() }

// allow sets the time after which an end that still waits has hung.
func (e streamEnds) allow(d time.Duration) {
	_, _ = e.app.SetDeadline(time.Now().Add(d)), e.backend.SetDeadline(time.Now().Add(d))
}

// toward returns the ends as the sender and the receiver of a "download" or an "upload".
func (e streamEnds) toward(direction string) (from, to *net.TCPConn) {
	if direction == "upload" {
		return e.app, e.backend
	}
	return e.backend, e.app
}

// exchange carries a word each way.
func (e streamEnds) exchange() error {
	e.allow(harness.WaitTimeout)
	if err := streamWord(rand.Text(), e.app, e.backend); err != nil {
		return err
	}
	return streamWord(rand.Text(), e.backend, e.app)
}

func expectStreamsIntact(t *testing.T, streams ...streamEnds) {
	t.Helper()
	for i, ends := range streams {
		if err := ends.exchange(); err != nil {
			t.Fatalf("open stream %d broke: %v", i, err)
		}
	}
}

func streamWord(word string, from io.Writer, to io.Reader) error {
	if _, err := io.WriteString(from, word); err != nil {
		return err
	}
	got := make([]byte, len(word))
	if _, err := io.ReadFull(to, got); err != nil {
		return err
	}
	if string(got) != word {
		return fmt.Errorf("got %q, want %q", got, word)
	}
	return nil
}

// streamPattern is the endless content of every stream.
func streamPattern() io.Reader { return mathrand.NewChaCha8([32]byte{}) }

// sendStream sends size bytes and closes at once, in the background. The receiver sees any failure.
func sendStream(from *net.TCPConn, size int64) {
	go func() {
		defer from.Close()
		if _, err := io.CopyN(from, streamPattern(), size); err != nil {
			_ = from.SetLinger(0)
		}
	}()
}

// receiveStream reads the pattern to its end, resting after each 64 KiB. The error is nil for a clean end.
func receiveStream(to io.Reader, rest time.Duration) (total int64, err error) {
	const step = 64 << 10
	pattern, got, want := streamPattern(), make([]byte, step), make([]byte, step)
	for {
		n, err := to.Read(got[:step-total%step])
		_, _ = pattern.Read(want[:n])
		if !bytes.Equal(got[:n], want[:n]) {
			return total, errors.New("the content is wrong")
		}
		total += int64(n)
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
		if total%step == 0 {
			time.Sleep(rest)
		}
	}
}

func expectStreamWhole(t *testing.T, to io.Reader, size int64, rest time.Duration) {
	t.Helper()
	if got, err := receiveStream(to, rest); got != size || err != nil {
		t.Errorf("%d of %d bytes arrived, and then the error %v", got, size, err)
	}
}

// expectStreamReset reads to the end, which must be a reset: neither clean nor a hang.
func expectStreamReset(t *testing.T, who string, conn net.Conn) {
	t.Helper()
	if got, err := io.Copy(io.Discard, struct{ io.Reader }{conn}); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%s got %d bytes and then the error %v, want a reset", who, got, err)
	}
}

// expectStreamRefused opens a connection that sends nothing, and must be reset.
func expectStreamRefused(t *testing.T, pod *harness.Pod, address string) {
	t.Helper()
	conn, err := pod.DialContext(t.Context(), "tcp", address)
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) {
		return
	}
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(harness.WaitTimeout)))
	expectStreamReset(t, "a connection to "+address, conn)
}
