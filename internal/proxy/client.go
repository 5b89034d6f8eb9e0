package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// clientKey finds the *client in the context of an HTTP request.
type clientKey struct{}

// client is a connection to the proxy, until it becomes a stream.
type client struct {
	*net.TCPConn
	arrival route.Arrival
	// asked takes it out of the count of new clients. It may be called many times.
	asked  func()
	unread []byte // the byte that told its protocol

	// incomplete is set while a response is under way, and stays set if that fails. Close is then a reset.
	incomplete atomic.Bool
	// halfClosed is set once it has sent all that it will.
	halfClosed atomic.Bool
	// origins has its own connections for plain HTTP, from its first such request. They are not shared, because the
	// client's address has a part in choosing the service.
	origins atomic.Pointer[http.Transport]
}

func (c *client) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	n, err := c.TCPConn.Read(p)
	if errors.Is(err, io.EOF) {
		c.halfClosed.Store(true)
	}
	return n, err
}

func (c *client) Close() error {
	c.release()
	if !c.incomplete.Load() {
		_ = c.SetLinger(-1)
	}
	return c.TCPConn.Close()
}

// release frees all that the client holds but its socket.
func (c *client) release() {
	c.asked()
	origins := c.origins.Load()
	if origins != nil {
		origins.CloseIdleConnections()
	}
}

// refuse sends a last reply, and closes. It reads on for a moment, because closing with unread data is a reset, which
// could overtake the reply.
func (c *client) refuse(reply []byte) {
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(closeTimeout))
	_, _ = c.Write(reply)
	_ = c.CloseWrite()
	_, _ = io.CopyN(io.Discard, c.TCPConn, maxHead)
}

// join sends reply to the client, gives flow what the client sent early, and makes the two one stream.
func (c *client) join(flow Flow, reply, early []byte) {
	c.release()
	_ = c.SetDeadline(time.Now().Add(requestTimeout))
	_, err := c.Write(reply)
	if err == nil {
		_, err = flow.Write(early)
	}
	if err != nil {
		flow.Abort()
		_ = c.TCPConn.Close()
		return
	}
	_ = c.SetDeadline(time.Time{})
	flow.Stream(c.TCPConn)
}

// handoff is the listener through which net/http gets the clients that speak HTTP.
type handoff struct {
	clients chan *client
	closed  chan struct{}
	close   func()
}

func newHandoff() *handoff {
	closed := make(chan struct{})
	return &handoff{make(chan *client), closed, sync.OnceFunc(func() { close(closed) })}
}

func (h *handoff) give(c *client) {
	select {
	case h.clients <- c:
	case <-h.closed:
		_ = c.Close()
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case c := <-h.clients:
		return c, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.close()
	return nil
}

func (*handoff) Addr() net.Addr { return &net.TCPAddr{} }
