package capture

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
)

const (
	dnsPort = 53
	// maxRelayedQueries bounds the containers' UDP queries in flight. The DNS server bounds their TCP connections.
	maxRelayedQueries = 1024
	// relayTimeout outlasts any resolver's wait for an answer.
	relayTimeout = 10 * time.Second
)

// dnsRelay leads containers' queries to the sidecar's DNS server, whichever nameserver they were meant for.
type dnsRelay struct {
	intake   *intake
	server   netip.AddrPort
	inFlight atomic.Int64

	ctx  context.Context // ends the queries in flight
	stop context.CancelFunc
}

func newDNSRelay(in *intake, server netip.AddrPort) *dnsRelay {
	if server.Addr().IsUnspecified() {
		server = netip.AddrPortFrom(loopback4(), server.Port())
	}
	r := &dnsRelay{intake: in, server: server}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// serversFor returns the servers to ask, of which the first that listens answers. A container runtime may have a
// nameserver of its own on the bridge, as Podman has. That one knows the containers' names, and forwards the rest to us.
func (r *dnsRelay) serversFor(nameserver netip.AddrPort, bridge netip.Addr) []netip.AddrPort {
	if nameserver.Addr() == bridge {
		return []netip.AddrPort{nameserver, r.server}
	}
	return []netip.AddrPort{r.server}
}

// query copies message and returns at once. It calls reply with the answer, if one comes.
func (r *dnsRelay) query(message []byte, servers []netip.AddrPort, reply func(answer []byte)) {
	if !take(&r.inFlight, 1, maxRelayedQueries) {
		r.intake.handler.Limited(limitDNS)
		return
	}
	message = bytes.Clone(message)
	r.intake.loops.Go(func() {
		defer r.inFlight.Add(-1)
		for _, server := range servers {
			answer, err := r.exchange(message, server)
			if err == nil {
				reply(answer)
			}
			if !errors.Is(err, syscall.ECONNREFUSED) {
				return
			}
		}
	})
}

func (r *dnsRelay) exchange(message []byte, server netip.AddrPort) ([]byte, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(server))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(r.ctx, func() { conn.Close() })()
	packets, err := relay.Socket(conn) // which holds no buffer while it waits
	if err != nil {
		return nil, err
	}
	if err := conn.SetDeadline(time.Now().Add(relayTimeout)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(message); err != nil {
		return nil, err
	}
	return packets.Next()
}

// stream joins client to a server until the server hangs up, and closes it.
func (r *dnsRelay) stream(client *net.TCPConn, servers []netip.AddrPort) {
	defer client.Close()
	defer context.AfterFunc(r.ctx, func() { client.Close() })()
	for _, address := range servers {
		server, err := (&net.Dialer{Timeout: relayTimeout}).DialTCP(r.ctx, "tcp", netip.AddrPort{}, address)
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.CloseWrite()
		}()
		if _, err := io.Copy(client, server); err == nil {
			_ = client.SetLinger(-1)
		}
		server.Close()
		return
	}
}
