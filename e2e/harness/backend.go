//go:build linux

package harness

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"testing"
)

// AnyPort is the address of a backend that needs no particular one.
const AnyPort = "127.0.0.1:0"

// Handler serves one connection of a backend, which is closed when it returns.
type Handler func(conn *net.TCPConn)

// Reply answers one HTTP request with body.
func Reply(body string) Handler {
	return func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
		}
	}
}

// Echo sends back what it reads, until EOF.
func Echo(conn *net.TCPConn) {
	// The wrappers keep io.Copy from splicing, which takes two more descriptors for each connection.
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
}

// Serve runs a TCP backend in the cluster until the test ends. The router reaches any address; pods reach those of the
// internet, such as cluster.PublicIPv4.
func (c *Cluster) Serve(t testing.TB, address string, handler Handler) netip.AddrPort {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	must(t, err)
	return serve(t, listener, handler)
}

// Serve runs a TCP backend in the pod until the test ends.
func (p *Pod) Serve(t testing.TB, address string, handler Handler) netip.AddrPort {
	t.Helper()
	return serve(t, p.Listen(t, address), handler)
}

// Listen listens on TCP in the pod, until the listener is closed or the test ends.
func (p *Pod) Listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	must(t, p.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func serve(t testing.TB, listener net.Listener, handler Handler) netip.AddrPort {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handler(conn.(*net.TCPConn))
			}()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

// EchoUDP runs a backend in the cluster that sends each datagram back, until the test ends.
func (c *Cluster) EchoUDP(t testing.TB, address string) netip.AddrPort {
	t.Helper()
	conn, err := net.ListenPacket("udp", address)
	must(t, err)
	return echoDatagrams(t, conn)
}

// EchoUDP runs that backend in the pod.
func (p *Pod) EchoUDP(t testing.TB, address string) netip.AddrPort {
	t.Helper()
	var conn net.PacketConn
	must(t, p.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", address)
		return err
	}))
	return echoDatagrams(t, conn)
}

func echoDatagrams(t testing.TB, conn net.PacketConn) netip.AddrPort {
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buffer := make([]byte, math.MaxUint16)
		for {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buffer[:n], from) // a datagram may be lost
		}
	}()
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}
