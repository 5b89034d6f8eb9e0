// Package forward carries the flows of a local port to one fixed target.
package forward

import (
	"context"
	"net"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// Handler takes the flows of a forward's port. The tunnel logs and counts the dials that fail.
type Handler struct {
	Tunnel  *tunnel.Tunnel
	Forward tunnel.Forward
}

// Stream carries a connection, and closes it. A failure is a reset.
func (h Handler) Stream(conn *net.TCPConn, arrival route.Arrival) {
	flow, err := h.Tunnel.Open(context.Background(), h.Forward.Request(arrival.Src))
	if err != nil {
		relay.Reset(conn)
		return
	}
	flow.Stream(conn)
}

// Datagrams carries a UDP flow, and closes it.
func (h Handler) Datagrams(local relay.Packets, arrival route.Arrival) {
	flow, err := h.Tunnel.Open(context.Background(), h.Forward.Request(arrival.Src))
	if err != nil {
		_ = local.Close()
		return
	}
	flow.Datagrams(local)
}

// Limited counts a refusal at a limit.
func (h Handler) Limited(what string) { h.Tunnel.Limited(what) }
