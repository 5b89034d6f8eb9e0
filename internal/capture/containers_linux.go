package capture

import (
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// containers takes the flows of the containers inside the pod. They are redirected with NAT, because tproxy does
// not work behind a bridge once br_netfilter is loaded, as it is wherever Docker runs: the kernel forgets the chosen
// socket when the bridge passes the packet up.
//
// A redirect leads to the bridge's own address, so the sockets listen on every address. They serve only the flows
// that conntrack knows to have been captured.
type containers struct {
	intake    *intake
	conntrack conntrack
	tcp       *net.TCPListener
	udp       *net.UDPConn
	dns       *dnsRelay // nil if the sidecar serves no DNS
}

func openContainers(in *intake, dns netip.AddrPort) (_ *containers, err error) {
	if err := forgetRedirectedUDP(); err != nil {
		return nil, err
	}
	c := &containers{intake: in}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	c.conntrack, err = openConntrack()
	if err != nil {
		return nil, err
	}
	everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), 0) // to Go, this means IPv6 as well
	c.tcp, err = listenTCP(everywhere, withOptions(markedWith(Mark), option{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1}))
	if err != nil {
		return nil, err
	}
	c.udp, err = listenUDP(everywhere, withOptions(markedWith(Mark)))
	if err != nil {
		return nil, err
	}
	if dns.IsValid() {
		c.dns = newDNSRelay(in, dns)
	}
	in.serveTCP(c.tcp, service.Key{}, c.stream)
	c.serveUDP()
	return c, nil
}

func (c *containers) close() {
	if c.tcp != nil {
		c.tcp.Close()
	}
	if c.udp != nil {
		c.udp.Close()
	}
	if c.conntrack.Conn != nil {
		c.conntrack.Close()
	}
	if c.dns != nil {
		c.dns.stop()
	}
}

func (c *containers) redirectChain() chain {
	return redirectChain(tcpAddrPort(c.tcp.Addr()).Port(), udpAddrPort(c.udp).Port())
}

// destination reports false for a flow that must not be served.
func (c *containers) destination(protocol service.Protocol, peer, local netip.AddrPort) (netip.AddrPort, bool) {
	dst, err := c.conntrack.originalDestination(protocol, peer, local)
	if err != nil && !errors.Is(err, errNotRedirected) {
		c.intake.warn("cannot tell where a container's flow was going", err)
	}
	return dst, err == nil
}

func (c *containers) isDNS(dst netip.AddrPort) bool { return c.dns != nil && dst.Port() == dnsPort }

func (c *containers) stream(conn *net.TCPConn, arrival route.Arrival) {
	local := arrival.Dst
	dst, captured := c.destination(service.TCP, arrival.Src, local)
	arrival.Dst = dst
	switch {
	case !captured || c.intake.expected.isTest(arrival):
		conn.Close()
	case c.isDNS(dst):
		c.dns.stream(conn, c.dns.serversFor(dst, local.Addr()))
	default:
		c.intake.handler.Stream(conn, arrival)
	}
}

func (c *containers) serveUDP() {
	socket := c.intake.newUDPSocket(service.Key{}, redirectedSocket{newOrdinaryUDP(c.udp), c})
	socket.serve(c.udp, func(key flowKey, datagram []byte) {
		if !c.isDNS(key.dst) {
			socket.deliver(key, datagram)
			return
		}
		c.dns.query(datagram, c.dns.serversFor(key.dst, key.local), func(answer []byte) {
			path, _ := socket.addressing.replyFrom(key)                            // an ordinary socket always has one
			_, _, _ = path.conn.WriteMsgUDPAddrPort(answer, path.control, key.src) // the client asks again, as after any loss
		})
	})
}

// redirectedSocket answers from the address that NAT chose, which the kernel turns back into the original one.
type redirectedSocket struct {
	ordinaryUDP
	containers *containers
}

// identify asks about each datagram, since NAT may give a later flow from the same port the same addresses.
func (r redirectedSocket) identify(from netip.AddrPort, control []byte) (flowKey, bool) {
	key, _ := r.ordinaryUDP.identify(from, control)
	dst, captured := r.containers.destination(service.UDP, from, key.dst)
	key.dst = dst
	return key, captured
}
