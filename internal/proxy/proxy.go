// Package proxy serves HTTP proxy requests, CONNECT and SOCKS5 on one port. It learns from each client where it wants
// to go, and leaves the choice between the overlay, a direct connection and a refusal to Config.Open.
package proxy

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// The limits on a client.
const (
	// requestTimeout is how long it may take to send a SOCKS request, or the head of an HTTP request.
	requestTimeout = 10 * time.Second
	// maxHead bounds the head of an HTTP request. net/http allows 4 KiB more.
	maxHead = 60 << 10
	// idleTimeout closes an HTTP connection between two requests. It is longer than the pools of Go and Node keep one.
	idleTimeout = 2 * time.Minute
	// maxNewClients bounds the connections that have not yet sent a whole request.
	maxNewClients = 1024
)

// limitNewClients is the word that Config.Limited gets for a connection that was reset at maxNewClients.
const limitNewClients = "proxy_clients"

// closeTimeout bounds each polite ending: of a refused client, of a finished flow, and of the server.
const closeTimeout = 2 * time.Second

// Flow is an open way to a client's destination, as a tunnel.Flow is. One of Stream, Close and Abort ends it.
type Flow interface {
	io.ReadWriteCloser
	CloseWrite() error
	Abort()
	Stream(*net.TCPConn)
	// Attach names the socket whose data passes through Read and Write.
	Attach(*net.TCPConn)
}

// Config connects a Server to the rest of the sidecar.
type Config struct {
	// Open dials target for the client that arrival describes.
	Open    func(ctx context.Context, arrival route.Arrival, target route.Target) (Flow, error)
	Limited func(what string)
	Log     *slog.Logger
}

// Server takes the connections of the proxy's port. It is safe for concurrent use.
type Server struct {
	config     Config
	newClients chan struct{} // holds one value for each
	http       *http.Server
	handoff    *handoff
	serving    sync.WaitGroup
	buffers    bufferPool
}

// New returns a server, which the caller closes.
func New(config Config) *Server {
	s := &Server{config: config, newClients: make(chan struct{}, maxNewClients), handoff: newHandoff()}
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serveHTTP), ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: requestTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHead, DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, conn)
		},
	}
	s.serving.Go(func() { _ = s.http.Serve(s.handoff) }) // it ends only with Close
	return s
}

// Close ends the HTTP connections, and resets those with a response under way. Streams end with their flows.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = s.http.Shutdown(ctx)
	_ = s.http.Close()
	s.serving.Wait()
}

// Stream serves one connection, and closes it. Its first byte tells the protocol.
func (s *Server) Stream(conn *net.TCPConn, arrival route.Arrival) {
	select {
	case s.newClients <- struct{}{}:
	default:
		s.config.Limited(limitNewClients)
		relay.Reset(conn)
		return
	}
	c := &client{TCPConn: conn, arrival: arrival, asked: sync.OnceFunc(func() { <-s.newClients })}
	_ = conn.SetLinger(0) // until it is closed with nothing lost
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	first := make([]byte, 1)
	_, err := conn.Read(first)
	switch {
	case err != nil:
		_ = c.Close()
	case first[0] == socksVersion:
		s.serveSOCKS(c)
	case first[0] == socks4Version:
		c.refuse(socks4Refusal())
	case first[0] < 'A' || first[0] > 'Z': // TLS, say, for which net/http would await a line's end
		c.refuse(rawRefusal(badRequest("this port takes HTTP proxy requests and SOCKS5, without TLS")))
	default:
		c.unread = first
		s.handoff.give(c)
	}
}

// Datagrams refuses a UDP flow. The proxy's port is TCP only.
func (*Server) Datagrams(flow relay.Packets, _ route.Arrival) { _ = flow.Close() }

// Limited counts a refusal at a limit.
func (s *Server) Limited(what string) { s.config.Limited(what) }

// parseTarget checks the host that a client asked for. It refuses what resolvers read in different ways, such as 127.1.
func parseTarget(host string, port uint16) (route.Target, error) {
	if port == 0 {
		return route.Target{}, badRequest("the request has no port from 1 to 65535")
	}
	addr, err := netip.ParseAddr(host)
	if err == nil {
		addr = addr.Unmap().WithZone("")
		return route.Target{Text: addr.String(), Addr: addr, Port: port}, nil
	}
	name, err := service.ParseName(host)
	if err != nil {
		return route.Target{}, badRequest(err.Error())
	}
	return route.Target{Text: host, Name: name, Port: port}, nil
}
