package capture

import (
	"fmt"
	"io"
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// listen opens an ordinary socket and serves it until it is closed.
func (in *intake) listen(l route.Listener) (io.Closer, error) {
	switch {
	case l.Addr.IsValid() && l.Protocol == service.TCP:
		listener, err := listenTCP(l.Addr, net.ListenConfig{})
		if err != nil {
			return nil, err
		}
		in.serveTCP(listener, l.Pinned, in.handler.Stream)
		return listener, nil
	case l.Addr.IsValid() && l.Protocol == service.UDP:
		conn, err := listenUDP(l.Addr, net.ListenConfig{})
		if err != nil {
			return nil, err
		}
		in.serveUDP(conn, l.Pinned, newOrdinaryUDP(conn))
		return conn, nil
	}
	return nil, fmt.Errorf("capture: cannot listen on %s with protocol %d", l.Addr, l.Protocol)
}

// ordinaryUDP replies from the socket that received.
type ordinaryUDP struct {
	conn *net.UDPConn
	addr netip.AddrPort
}

func newOrdinaryUDP(conn *net.UDPConn) ordinaryUDP {
	o := ordinaryUDP{conn, udpAddrPort(conn)}
	_ = conn.SetReadBuffer(udpSocketBuffer) // a smaller one only drops sooner
	if o.addr.Addr().IsUnspecified() {
		// Whichever of the two the socket takes tells the address that a datagram was sent to.
		_ = ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
		_ = ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	}
	return o
}

func (o ordinaryUDP) identify(from netip.AddrPort, control []byte) (flowKey, bool) {
	dst := o.destination(control)
	return flowKey{src: from, dst: dst, local: dst.Addr()}, true
}

func (o ordinaryUDP) destination(control []byte) netip.AddrPort {
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	if len(control) > 0 && v4.Parse(control) == nil && v6.Parse(control) == nil {
		for _, ip := range []net.IP{v4.Dst, v6.Dst} {
			if addr, ok := netip.AddrFromSlice(ip); ok {
				return netip.AddrPortFrom(addr.Unmap(), o.addr.Port())
			}
		}
	}
	return o.addr
}

func (o ordinaryUDP) replyFrom(key flowKey) (replyPath, error) {
	path := replyPath{conn: o.conn, release: func() {}}
	switch from := key.local; {
	case from == o.addr.Addr():
	case from.Is4():
		path.control = (&ipv4.ControlMessage{Src: from.AsSlice()}).Marshal()
	default:
		path.control = (&ipv6.ControlMessage{Src: from.AsSlice()}).Marshal()
	}
	return path, nil
}
