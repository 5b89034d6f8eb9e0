package underlay

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxIdleSockets covers a burst of queries.
	maxIdleSockets = 128
	// socketSweep is the time between closings of the idle sockets, so that a quiet sidecar holds none.
	socketSweep = time.Second
)

// dnsSocket is a UDP socket for one query at a time. Making a socket costs more than all the rest of a query, so it is
// used again; but it gives up its port in between, and the kernel picks a new one at random for each query.
type dnsSocket struct {
	*net.UDPConn
	ipv4   bool
	buffer []byte
	// portReleased is set once the kernel has been seen to take this socket's port away.
	portReleased bool
}

// socketPool holds the sockets that have no port and no peer. The zero value is ready.
type socketPool struct {
	mu       sync.Mutex
	idle     []*dnsSocket
	sweeping bool // whether a sweep is due
}

// openDNSSocket returns a socket that is connected to server from a new random port.
func (d *Dialer) openDNSSocket(ctx context.Context, server netip.AddrPort) (*dnsSocket, error) {
	if socket := d.pod.sockets.take(server.Addr().Is4()); socket != nil {
		if socket.reconnect(server) {
			return socket, nil
		}
		_ = socket.Close()
	}
	conn, err := d.connect(ctx, "udp", server, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	return &dnsSocket{UDPConn: conn.(*net.UDPConn), ipv4: server.Addr().Is4()}, nil
}

func (p *socketPool) take(ipv4 bool) *dnsSocket {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, socket := range slices.Backward(p.idle) {
		if socket.ipv4 == ipv4 {
			p.idle = slices.Delete(p.idle, i, i+1)
			return socket
		}
	}
	return nil
}

// release keeps the socket for another query, or closes it.
func (p *socketPool) release(socket *dnsSocket) {
	if !socket.disconnect() || !p.keep(socket) {
		_ = socket.Close()
	}
}

func (p *socketPool) keep(socket *dnsSocket) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) >= maxIdleSockets {
		return false
	}
	p.idle = append(p.idle, socket)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(socketSweep, p.sweep)
	}
	return true
}

func (p *socketPool) sweep() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.sweeping = nil, false
	p.mu.Unlock()
	for _, socket := range idle {
		_ = socket.Close()
	}
}
