//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// expectDatagramsBack sends a burst with the given sizes to an echo, and expects each datagram back by itself, in order.
func expectDatagramsBack(t *testing.T, conn *net.UDPConn, sizes ...int) {
	t.Helper()
	check(t, conn.SetDeadline(time.Now().Add(harness.WaitTimeout)))
	sent := make([][]byte, len(sizes))
	for i, size := range sizes {
		sent[i] = randomBytes(size)
		_, err := conn.Write(sent[i])
		check(t, err)
	}
	buffer := make([]byte, math.MaxUint16)
	for i, want := range sent {
		if n, err := conn.Read(buffer); err != nil || !bytes.Equal(buffer[:n], want) {
			t.Fatalf("datagram %d to %s had %d bytes, and other %d came back: %v", i, conn.RemoteAddr(), len(want), n, err)
		}
	}
}

// awaitOpenFlows waits until the pod's sidecar has that many.
func awaitOpenFlows(t *testing.T, pod *harness.Pod, want int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(want, " open flows"), func() error {
		if open := reportOf(t, pod).Connections; len(open) != want {
			return fmt.Errorf("open are %+v", open)
		}
		return nil
	})
}

func TestDatagramsStayWholeAndApart(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		const largest = 65507
		host := newHostingPod(t, c, cluster.PodSpec{})
		byPod := harness.HostedByPod("by-pod", harness.Intercept("udp", "pod.ziti", 53, 54), harness.Host("udp", host.EchoUDP(t, harness.AnyPort)))
		c.PutServices(t, byPod,
			harness.HostedByRouter("by-router", harness.Intercept("udp", "router.ziti", 53), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		host.Up(t)
		pod.Up(t)
		c.AwaitHosted(t, byPod)

		for _, address := range []string{"pod.ziti:53", "router.ziti:53"} {
			conn := pod.DialUDP(t, address)
			expectDatagramsBack(t, conn, 1, 2, 3, 1472, 1473, 1, 9000, 512) // these wait for the dial
			expectDatagramsBack(t, conn, 5, 4, 3, 2, 1, 8000)
		}
		expectDatagramsBack(t, pod.DialUDP(t, "pod.ziti:53"), largest, 1)

		// One socket that talks to several destinations hears each from its own address.
		var socket *net.UDPConn
		check(t, pod.Do(func() (err error) {
			socket, err = net.ListenUDP("udp4", nil)
			return err
		}))
		defer socket.Close()
		check(t, socket.SetDeadline(time.Now().Add(harness.WaitTimeout)))
		destinations := []*net.UDPAddr{
			{IP: pod.Resolve(t, "pod.ziti").AsSlice(), Port: 53},
			{IP: pod.Resolve(t, "pod.ziti").AsSlice(), Port: 54},
			{IP: pod.Resolve(t, "router.ziti").AsSlice(), Port: 53},
		}
		for _, to := range destinations {
			_, err := socket.WriteTo([]byte(to.String()), to)
			check(t, err)
		}
		for range destinations {
			buffer := make([]byte, 100)
			if n, from, err := socket.ReadFrom(buffer); err != nil || string(buffer[:n]) != from.String() {
				t.Fatalf("the reply of %q came from %v: %v", buffer[:n], from, err)
			}
		}
	})
}

func TestIdleUDPFlowIsClosedAtBothEnds(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const idle = 2 * time.Second
		host, pod := newHostingPod(t, c, cluster.PodSpec{}), c.NewPod(t, harness.PodOptions{})
		echo := harness.HostedByPod("echo", harness.Intercept("udp", "echo.ziti", 7), harness.Host("udp", host.EchoUDP(t, harness.AnyPort)))
		c.PutServices(t, echo)
		host.Up(t, "--udp-idle=1h")
		pod.Up(t, fmt.Sprint("--udp-idle=", idle))
		c.AwaitHosted(t, echo)

		conn := pod.DialUDP(t, "echo.ziti:7")
		for began := time.Now(); time.Since(began) < idle*3/2; time.Sleep(idle / 20) {
			expectDatagramsBack(t, conn, 10)
		}
		if report := reportOf(t, host); report.Services[0].Dials != 1 || len(report.Connections) != 1 {
			t.Errorf("a busy flow did not stay one flow: %+v", report.Services[0].Traffic)
		}
		awaitOpenFlows(t, host, 0)
		awaitOpenFlows(t, pod, 0)
		expectDatagramsBack(t, conn, 10)
	})
}

func TestUDPFlowsAreBounded(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t, harness.HostedByRouter("echo", harness.Intercept("udp", "echo.ziti", 7), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		pod := c.NewPod(t, harness.PodOptions{})
		sidecar := pod.Up(t, "--max-flows=2")
		admitted := []*net.UDPConn{pod.DialUDP(t, "echo.ziti:7"), pod.DialUDP(t, "echo.ziti:7")}
		for _, conn := range admitted {
			expectDatagramsBack(t, conn, 10)
		}
		_, err := pod.DialUDP(t, "echo.ziti:7").Write([]byte("one too many"))
		check(t, err)
		sidecar.AwaitOutput(t, "limit_reached")
		awaitOpenFlows(t, pod, len(admitted))
		for _, conn := range admitted {
			expectDatagramsBack(t, conn, 10)
		}
	})
}
