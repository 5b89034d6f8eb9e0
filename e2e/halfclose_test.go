//go:build linux

package e2e

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

// messageSize is enough for many payloads, in an order that matters.
const messageSize = 1 << 20

func TestClientHalfClosesAndStillGetsItsReply(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		c.AddService(t, "replies-at-eof", func(conn *net.TCPConn) {
			if request, err := io.ReadAll(conn); err == nil {
				_, _ = conn.Write(request)
			}
		})
		pod.Up(t)
		conn, sent := pod.Dial(t, "replies-at-eof.ziti:80"), randomBytes(messageSize)
		_, err := conn.Write(sent)
		check(t, err)
		check(t, conn.CloseWrite())
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("a reply of %d bytes, want %d: %v", len(got), len(sent), err)
		}
	})
}

func TestServerHalfClosesAndStillGetsItsRequest(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		received := make(chan []byte, 1)
		c.AddService(t, "speaks-first", func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "greeting")
			_ = conn.CloseWrite()
			request, _ := io.ReadAll(conn)
			received <- request
		})
		pod.Up(t)
		conn, sent := pod.Dial(t, "speaks-first.ziti:80"), randomBytes(messageSize)
		if greeting, err := io.ReadAll(conn); err != nil || string(greeting) != "greeting" {
			t.Fatalf("the greeting is %q: %v", greeting, err)
		}
		_, err := conn.Write(sent)
		check(t, err)
		check(t, conn.CloseWrite())
		if got := harness.Receive(t, "the server's EOF", received); !bytes.Equal(got, sent) {
			t.Errorf("the server got %d bytes, want %d", len(got), len(sent))
		}
	})
}
