//go:build linux

package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// streamCases makes a subtest for each direction of each service, with the sender and the receiver of a new stream.
func streamCases(r *streamRig, cases map[string]func(*testing.T), name string, test func(t *testing.T, from, to *net.TCPConn)) {
	for service := range r.services {
		for _, direction := range []string{"download", "upload"} {
			cases[name+" "+direction+" "+service] = func(t *testing.T) {
				ends := r.open(t, service)
				ends.allow(2 * harness.WaitTimeout)
				from, to := ends.toward(direction)
				test(t, from, to)
			}
		}
	}
}

// The sender closes as soon as it has written, long before the receiver has read.
func TestSlowAndPausedReadersGetEveryByte(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const size = 6 << 20
		r, cases := upStreamRig(t, c), map[string]func(*testing.T){}
		streamCases(r, cases, "slow", func(t *testing.T, from, to *net.TCPConn) {
			sendStream(from, size)
			expectStreamWhole(t, to, size, 80*time.Millisecond)
		})
		streamCases(r, cases, "paused", func(t *testing.T, from, to *net.TCPConn) {
			sendStream(from, size)
			time.Sleep(10 * time.Second)
			expectStreamWhole(t, to, size, 0)
		})
		harness.SideBySide(t, cases)
		for _, pod := range r.pods() {
			pod.AwaitMetric(t, `ziti_sidecar_connections_open{service="by-sidecar"}`, 0)
		}
	})
}

// A router or an SDK that has finished sending gives up on its unacknowledged data after 30 s.
func TestReaderPausedFor40SecondsIsNeverCutShort(t *testing.T) {
	harness.Run(t, harness.Options{NeedsReal: "a host that gives up on a paused reader"}, func(t *testing.T, c *harness.Cluster) {
		const size, pause, byZiti = 10 << 20, 40 * time.Second, "by-ziti"
		r := upStreamRig(t, c)
		other := c.NewPod(t, harness.PodOptions{Direct: true, Identity: testnet.Identity{Roles: []string{byZiti}}})
		service := r.hostedIn(t, other, byZiti)
		service.Binders = []string{byZiti}
		c.PutServices(t, service)
		other.ZitiTunnel(t, "host")
		harness.Eventually(t, "ziti tunnel to host", func() error { return r.request(t, byZiti) })

		cases := map[string]func(*testing.T){}
		for _, way := range [][2]string{{"download", streamByRouter}, {"download", byZiti}, {"download", streamBySidecar}, {"upload", streamBySidecar}} {
			cases[way[0]+" "+way[1]] = func(t *testing.T) {
				ends := r.open(t, way[1])
				ends.allow(pause + harness.WaitTimeout)
				from, to := ends.toward(way[0])
				sendStream(from, size)
				time.Sleep(pause)
				got, err := receiveStream(to, 0)
				t.Logf("%d of %d bytes arrived, and then the error %v", got, size, err)
				whole, reset := got == size && err == nil, errors.Is(err, syscall.ECONNRESET)
				if !whole && (!reset || way[1] == streamBySidecar) {
					t.Error("a stream must be whole, or reset if another program hosts it")
				}
			}
		}
		harness.SideBySide(t, cases)
	})
}

func TestStreamsArriveWholeThroughALossyRouter(t *testing.T) {
	harness.Run(t, harness.Options{NeedsTestnet: "a router that loses messages"}, func(t *testing.T, c *harness.Cluster) {
		const size = 2 << 20
		r, cases := upStreamRig(t, c), map[string]func(*testing.T){}
		c.Testnet(t).SetLoss(0.05, 1)
		streamCases(r, cases, "lossy", func(t *testing.T, from, to *net.TCPConn) {
			sendStream(from, size)
			expectStreamWhole(t, to, size, 0)
		})
		harness.SideBySide(t, cases)
		if c.Testnet(t).Dropped() == 0 {
			t.Error("nothing was lost, so nothing was shown")
		}
	})
}

func TestStalledFlowDelaysNoOtherAndHoldsBoundedMemory(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		// bound is above all that the four sockets and two windows of a stream hold.
		const bound, size = 64 << 20, 2 << 20
		r := upStreamRig(t, c)
		resident := func(pod *harness.Pod) float64 {
			bytes, err := pod.Metric("process_resident_memory_bytes")
			check(t, err)
			return bytes
		}
		before := map[*harness.Pod]float64{r.dialer: resident(r.dialer), r.host: resident(r.host)}
		var resume []func()
		for service := range r.services {
			for _, direction := range []string{"download", "upload"} {
				from, to := r.open(t, service).toward(direction)
				sent := fillStream(t, from, bound)
				resume = append(resume, func() {
					check(t, errors.Join(from.CloseWrite(), to.SetDeadline(time.Now().Add(harness.WaitTimeout))))
					expectStreamWhole(t, to, sent, 0)
				})
			}
		}
		for pod, was := range before {
			grown := resident(pod) - was
			t.Logf("stalled flows cost %s %.1f MiB", pod.IPv4, grown/(1<<20))
			if grown > bound {
				t.Error("that is too much")
			}
		}
		cases := map[string]func(*testing.T){}
		streamCases(r, cases, "meanwhile", func(t *testing.T, from, to *net.TCPConn) {
			sendStream(from, size)
			expectStreamWhole(t, to, size, 0)
		})
		harness.SideBySide(t, cases)
		for _, finish := range resume {
			finish()
		}
	})
}

// fillStream writes the pattern until the stream takes no more, which must be before bound.
func fillStream(t *testing.T, from *net.TCPConn, bound int64) (sent int64) {
	t.Helper()
	for pattern := streamPattern(); sent < bound; {
		check(t, from.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := io.CopyN(from, pattern, 256<<10)
		sent += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return sent
		}
		check(t, err)
	}
	t.Fatalf("a stream that nobody reads took %d bytes", sent)
	return sent
}
