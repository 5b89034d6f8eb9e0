// Package memnet is a network in memory, so that a test of many parts can run under testing/synctest. Unlike
// net.Pipe, its connections have buffers: a writer that waited for a reader would hold its TLS lock and stop the clock.
package memnet

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// Network connects dials to listeners. The zero value is ready.
type Network struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	dropped   map[netip.AddrPort]bool
	dials     map[netip.AddrPort]int
	streams   []*stream
}

// makeMaps makes the zero value ready. It needs mu.
func (n *Network) makeMaps() {
	if n.listeners == nil {
		n.listeners, n.dropped, n.dials = map[netip.AddrPort]*listener{}, map[netip.AddrPort]bool{}, map[netip.AddrPort]int{}
	}
}

// Listen is net.Listen for TCP.
func (n *Network) Listen(at netip.AddrPort) (net.Listener, error) {
	l := &listener{network: n, at: at, conns: make(chan net.Conn, 1024), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.makeMaps()
	n.listeners[at] = l
	return l, nil
}

// DialContext is net.Dialer's, for an IP address and a port.
func (n *Network) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	n.makeMaps()
	n.dials[to]++
	if n.dropped[to] {
		n.mu.Unlock()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	defer n.mu.Unlock()
	l := n.listeners[to]
	if l == nil {
		return nil, syscall.ECONNREFUSED
	}
	up, down := newStream(), newStream()
	n.streams = append(n.streams, up, down)
	l.conns <- &conn{in: up, out: down, at: to}
	return &conn{in: down, out: up, at: to}, nil
}

// Dials counts the attempts to connect to an address.
func (n *Network) Dials(to netip.AddrPort) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials[to]
}

// Drop has new connections to an address go unanswered, or ends that.
func (n *Network) Drop(to netip.AddrPort, dropped bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.makeMaps()
	n.dropped[to] = dropped
}

// Forget makes every open connection lose what is written to it from now on, as when a NAT forgets them.
func (n *Network) Forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.streams {
		s.change(func() { s.forgotten = true })
	}
}

type listener struct {
	network *Network
	at      netip.AddrPort
	conns   chan net.Conn
	closed  chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.network.listeners[l.at] == l {
		delete(l.network.listeners, l.at)
		close(l.closed)
	}
	for {
		select {
		case unaccepted := <-l.conns: // as a kernel does, or their dialers would wait for ever
			_ = unaccepted.Close()
		default:
			return nil
		}
	}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.at) }

// stream is one direction of a connection.
type stream struct {
	mu        sync.Mutex
	changed   sync.Cond
	data      bytes.Buffer
	end       error
	forgotten bool
	deadline  time.Time
	timer     *time.Timer
}

func newStream() *stream {
	s := &stream{}
	s.changed.L = &s.mu
	s.timer = time.AfterFunc(time.Hour, func() { s.change(func() {}) })
	s.timer.Stop()
	return s
}

func (s *stream) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.changed.Broadcast()
}

type conn struct {
	in, out *stream
	at      netip.AddrPort
}

func (c *conn) Read(p []byte) (int, error) {
	s := c.in
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
			return 0, os.ErrDeadlineExceeded
		case s.data.Len() > 0:
			return s.data.Read(p)
		case s.end != nil:
			return 0, s.end
		}
		s.changed.Wait()
	}
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.out.change(func() {
		if c.out.end != nil {
			err = syscall.EPIPE
			return
		}
		n = len(p)
		if !c.out.forgotten {
			c.out.data.Write(p)
		}
	})
	return n, err
}

func (c *conn) Close() error {
	c.in.change(func() {
		c.in.data.Reset()
		c.in.end = net.ErrClosed
	})
	c.out.change(func() {
		if c.out.end == nil && !c.out.forgotten {
			c.out.end = io.EOF
		}
	})
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.change(func() {
		c.in.deadline = t
		c.in.timer.Reset(time.Until(t))
	})
	return nil
}

func (c *conn) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr            { return net.TCPAddrFromAddrPort(c.at) }
func (c *conn) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(c.at) }
