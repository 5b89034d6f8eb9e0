package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

const (
	// maxIdleOrigins is how many connections one client keeps open between its requests.
	maxIdleOrigins = 4
	// maxResponseHead bounds what an origin can make the proxy hold.
	maxResponseHead = 256 << 10
	// halfCloseDelay lets net/http flush a request before the client's half-close follows it.
	halfCloseDelay = 250 * time.Millisecond
)

// errUpgraded stops httputil.ReverseProxy once a connection has become a stream.
var errUpgraded = errors.New("the connection was upgraded")

// exchange is one plain HTTP request and its response.
type exchange struct {
	client *client
	origin atomic.Pointer[originConn]
	// sent is closed when the whole request has been written to origin.
	sent chan struct{}
}

// relayRequest passes on a request with an http:// URL. Both bodies stream, and may do so at the same time.
func (s *Server) relayRequest(w http.ResponseWriter, r *http.Request, c *client) {
	target, err := targetOf(r.URL, "80")
	if err != nil {
		writeRefusal(w, err)
		return
	}
	e := &exchange{client: c, sent: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(r.Context()), targetKey{}, target))
	defer cancel()
	defer context.AfterFunc(r.Context(), func() { e.followClient(ctx, cancel) })()
	markSent := sync.OnceFunc(func() { close(e.sent) })
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:      func(got httptrace.GotConnInfo) { e.origin.Store(got.Conn.(*originConn)) },
		WroteRequest: func(httptrace.WroteRequestInfo) { markSent() },
	})
	_ = http.NewResponseController(w).EnableFullDuplex()

	c.incomplete.Store(true)
	forwarder := httputil.ReverseProxy{
		Transport: s.originsOf(c), Rewrite: keepRequest, FlushInterval: -1, BufferPool: &s.buffers, ErrorLog: s.http.ErrorLog,
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusSwitchingProtocols {
				return e.upgrade(w, response)
			}
			w.Header()["Content-Type"] = nil // or net/http would guess one that the origin did not send
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, errUpgraded) {
				return
			}
			if !errors.As(err, new(*fault.Error)) {
				err = fault.New(fault.BackendFailed, "%s gave no valid response: %w", target, err)
			}
			if r.ContentLength != 0 {
				w.Header().Set("Connection", "close") // the rest of the body is not a request
			}
			writeRefusal(w, err)
		},
	}
	forwarder.ServeHTTP(w, r.WithContext(traced)) // it panics with http.ErrAbortHandler if the response breaks off
	c.incomplete.Store(false)
}

// keepRequest restores what httputil.ReverseProxy changes for the sake of the servers behind a reverse proxy.
func keepRequest(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		values, given := r.In.Header[name]
		if given {
			r.Out.Header[name] = values
		}
	}
}

// followClient is called when the client has stopped sending in the middle of an exchange. A reset cancels the exchange.
// A half-close is passed on, and the origin decides what it means, as it would without a proxy.
func (e *exchange) followClient(ctx context.Context, cancel func()) {
	if !e.client.halfClosed.Load() {
		cancel()
		return
	}
	select {
	case <-ctx.Done():
		return
	case <-e.sent:
	}
	select {
	case <-ctx.Done():
	case <-time.After(halfCloseDelay):
		_ = e.origin.Load().flow.CloseWrite()
	}
}

// upgrade makes the client's connection and the origin's one stream, such as a WebSocket.
func (e *exchange) upgrade(w http.ResponseWriter, response *http.Response) error {
	if response.Request.Header.Get("Upgrade") == "" || response.Header.Get("Upgrade") == "" {
		return errors.New("it switched protocols without an agreed upgrade")
	}
	early, err := hijack(w)
	if err != nil {
		return err
	}
	flow := e.origin.Load().detach()
	var reply bytes.Buffer
	fmt.Fprintf(&reply, "HTTP/1.1 %s\r\n", response.Status)
	_ = response.Header.Write(&reply)
	reply.WriteString("\r\n")
	_, _ = io.Copy(&reply, response.Body) // only what net/http had read ahead, now that the flow is detached
	go e.client.join(flow, reply.Bytes(), early)
	return errUpgraded
}

// targetKey finds the route.Target in the context of a dial.
type targetKey struct{}

func (s *Server) originsOf(c *client) *http.Transport {
	origins := c.origins.Load()
	if origins != nil {
		return origins
	}
	origins = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			flow, err := s.config.Open(ctx, c.arrival, ctx.Value(targetKey{}).(route.Target))
			if err != nil {
				return nil, err
			}
			flow.Attach(c.TCPConn)
			return &originConn{flow: flow}, nil
		},
		DisableCompression: true, MaxIdleConns: maxIdleOrigins, IdleConnTimeout: idleTimeout,
		MaxResponseHeaderBytes: maxResponseHead, ExpectContinueTimeout: time.Second,
	}
	c.origins.Store(origins)
	return origins
}

// originConn is a flow as http.Transport needs it. The transport sets no deadlines.
type originConn struct {
	flow     Flow
	detached atomic.Bool
}

// detach takes the flow back. From then on the connection reads as ended, and Close does nothing.
func (o *originConn) detach() Flow {
	o.detached.Store(true)
	return o.flow
}

func (o *originConn) Read(p []byte) (int, error) {
	if o.detached.Load() {
		return 0, io.EOF
	}
	return o.flow.Read(p)
}

func (o *originConn) Write(p []byte) (int, error) { return o.flow.Write(p) }

// Close does not wait, because the transport holds a lock meanwhile.
func (o *originConn) Close() error {
	if !o.detached.Load() {
		go func() {
			defer time.AfterFunc(closeTimeout, o.flow.Abort).Stop()
			_ = o.flow.Close()
		}()
	}
	return nil
}

func (*originConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*originConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*originConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*originConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*originConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// bufferPool lends httputil.ReverseProxy the buffers that it copies responses with.
type bufferPool struct{ pool sync.Pool }

type buffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	b, found := p.pool.Get().(*buffer)
	if !found {
		b = new(buffer)
	}
	return b[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
