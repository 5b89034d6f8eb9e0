// Package ingress passes TLS through by its server name, as an ingress gateway does.
package ingress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// helloTimeout bounds the wait for a ClientHello.
const helloTimeout = 5 * time.Second

// Route says where a server name leads. For a name with no route, the connection is closed during the handshake.
type Route func(serverName string) (netip.AddrPort, bool)

// Serve serves listener until ctx ends, and closes it and every connection before it returns.
func Serve(ctx context.Context, listener *net.TCPListener, route Route) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var conns sync.WaitGroup
	defer conns.Wait()
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		conns.Go(func() { forward(ctx, client, route) })
	}
}

func forward(ctx context.Context, client *net.TCPConn, route Route) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer client.Close()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	name, hello := readHello(client)
	target, found := route(name)
	if !found {
		return
	}
	server, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var directions sync.WaitGroup
	for to, from := range map[*net.TCPConn]io.Reader{server: io.MultiReader(hello, client), client: server} {
		directions.Go(func() {
			if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
				cancel()
			}
		})
	}
	directions.Wait()
}

// readHello lets crypto/tls parse the ClientHello, and returns the server name with the bytes that were read.
func readHello(client net.Conn) (name string, read *bytes.Buffer) {
	read = new(bytes.Buffer)
	_ = client.SetReadDeadline(time.Now().Add(helloTimeout))
	_ = tls.Server(readOnlyConn{client, io.TeeReader(client, read)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	_ = client.SetReadDeadline(time.Time{})
	return name, read
}

// readOnlyConn keeps the abandoned handshake's alert from the client.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (readOnlyConn) Write([]byte) (int, error)    { return 0, errors.ErrUnsupported }
