package testnet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// server is what controllers and routers share: a name, a certificate, and a TLS port that can be stopped and started.
type server struct {
	Endpoint
	id, name string
	pair     *pki.Pair
	listen   func(netip.AddrPort) (net.Listener, error)
	// run serves a listener until ctx ends, and closes it and its connections before it returns.
	run    func(ctx context.Context, listener net.Listener)
	online atomic.Bool

	mu   sync.Mutex // serialises start and stop
	halt func()     // nil while stopped
}

func newServer(name string, at Endpoint, n *Network, run func(context.Context, net.Listener)) (*server, error) {
	if !at.Listen.IsValid() {
		at.Listen = netip.MustParseAddrPort("127.0.0.1:0")
	}
	at.Host = cmp.Or(at.Host, at.Listen.Addr().String())
	pair, err := n.signer.NewLeaf(name, at.Host)
	return &server{Endpoint: at, id: newID(), name: name, pair: pair, listen: n.config.Listen, run: run}, err
}

func (s *server) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.halt != nil {
		return nil
	}
	listener, err := s.listen(s.Listen)
	if err != nil {
		return fmt.Errorf("start %s: %w", s.name, err)
	}
	if s.Listen.Port() == 0 {
		s.Listen = listener.Addr().(*net.TCPAddr).AddrPort()
	}
	// A client's certificate is judged by its fingerprint, after the handshake.
	config := &tls.Config{Certificates: []tls.Certificate{s.pair.TLS()}, ClientAuth: tls.RequestClientCert}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx, tls.NewListener(listener, config)) })
	s.halt = func() { cancel(); running.Wait() }
	s.online.Store(true)
	return nil
}

func (s *server) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.halt != nil {
		s.online.Store(false)
		s.halt()
		s.halt = nil
	}
}
