//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// interopBulk is several times the overlay's largest window.
const interopBulk = 16 << 20

// interopServices describes services with backends in host. The one that sends sends bulk.
func interopServices(t *testing.T, host *harness.Pod, bulk []byte) []testnet.Service {
	t.Helper()
	stream := func(name string, handler harness.Handler) testnet.Service {
		return hostedAs(name, "host.v1", harness.Host("tcp", host.Serve(t, harness.AnyPort, handler)))
	}
	host.Serve(t, "127.0.0.1:8001", harness.Reply("forwarded"))
	return []testnet.Service{
		stream("web", harness.Reply("web")),
		stream("sends", func(conn *net.TCPConn) { _, _ = conn.Write(bulk) }),
		stream("sums", func(conn *net.TCPConn) {
			sum := sha256.New()
			if _, err := io.Copy(sum, conn); err == nil {
				_, _ = conn.Write(sum.Sum(nil))
			}
		}),
		harness.HostedByPod("udp", harness.Intercept("udp", "udp.ziti", 7), harness.Host("udp", host.EchoUDP(t, harness.AnyPort))),
		harness.HostedByPod("forwards", harness.Intercept("tcp", "localhost.test", 8001), `{"forwardProtocol":true,"allowedProtocols":["tcp"],
			"forwardAddress":true,"allowedAddresses":["localhost.test"],"forwardPort":true,"allowedPortRanges":[{"low":8001,"high":8001}]}`),
	}
}

func expectInterop(t *testing.T, pod *harness.Pod, bulk []byte) {
	t.Helper()
	pod.AwaitAnswer(t, "web.ziti:80", "web")
	pod.AwaitAnswer(t, "localhost.test:8001", "forwarded")
	for _, name := range []string{"sends.ziti", "sums.ziti", "udp.ziti"} { // `ziti tunnel` has no readiness
		awaitLookup(t, pod, name)
	}
	t.Run("download", func(t *testing.T) {
		if got, err := io.ReadAll(pod.Dial(t, "sends.ziti:80")); err != nil || !bytes.Equal(got, bulk) {
			t.Errorf("%d bytes of %d, or other ones: %v", len(got), len(bulk), err)
		}
	})
	t.Run("upload and half-close", func(t *testing.T) {
		conn, want := pod.Dial(t, "sums.ziti:80"), sha256.Sum256(bulk)
		_, err := conn.Write(bulk)
		check(t, err)
		check(t, conn.CloseWrite())
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want[:]) {
			t.Errorf("the backend's checksum is %x, want %x: %v", got, want, err)
		}
	})
	t.Run("UDP", func(t *testing.T) { expectDatagramsBack(t, pod.DialUDP(t, "udp.ziti:7"), 1, 2, 1400, 3, 9000) })
}

func TestInteropWithZitiTunnel(t *testing.T) {
	for _, theirs := range []string{"host", "tproxy"} {
		t.Run("as "+theirs, func(t *testing.T) {
			harness.Run(t, harness.Options{NeedsReal: "`ziti tunnel`"}, func(t *testing.T, c *harness.Cluster) {
				bulk := randomBytes(interopBulk)
				host := c.NewPod(t, harness.PodOptions{
					PodSpec: cluster.PodSpec{Hosts: "127.0.0.1 localhost.test\n"}, Direct: true, Identity: testnet.Identity{Roles: []string{harness.Hosts}},
				})
				pod, services := c.NewPod(t, harness.PodOptions{Direct: true}), interopServices(t, host, bulk)
				c.PutServices(t, services...)

				// Each tunneler runs on an identity file that the other wrote.
				ours, other := pod, host
				if theirs == "tproxy" {
					ours, other = host, pod
				}
				other.Enroll(t)
				other.ZitiTunnel(t, theirs)
				ours.Ziti(t, "edge", "enroll", ours.WriteFile(t, "agent.jwt", ours.Identity.Token), "--keyAlg", "EC").ExpectExit(t, 0)
				startReady(t, ours, "run")
				c.AwaitHosted(t, services...)
				expectInterop(t, pod, bulk)
			})
		})
	}
}
