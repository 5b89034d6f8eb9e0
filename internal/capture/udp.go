package capture

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// udpSocketBuffer holds a burst while the socket's reader waits for a CPU, where the kernel's settings allow it.
const udpSocketBuffer = 4 << 20

// addressing is how a kind of UDP socket learns where a datagram was sent, and replies from there.
type addressing interface {
	// identify reads a datagram's control messages. It is false for a datagram to ignore.
	identify(from netip.AddrPort, control []byte) (flowKey, bool)
	replyFrom(flowKey) (replyPath, error)
}

// replyPath is a socket, lent until release, with the control messages to send with.
type replyPath struct {
	conn    *net.UDPConn
	control []byte
	release func()
}

type flowKey struct {
	src, dst netip.AddrPort
	// local is the address at which an ordinary socket got the flow. After a redirect it is not dst's.
	local netip.Addr
}

// udpSocket sorts a socket's datagrams into flows. All of a flow's datagrams pass through this one socket and its
// one reader, so none can overtake another.
type udpSocket struct {
	*intake
	addressing addressing
	pinned     service.Key

	mu    sync.Mutex // guards flows; never held together with a flow's
	flows map[flowKey]*udpFlow
}

// receiveBuffer is taken only while a datagram is read, so that thousands of idle listeners hold none.
type receiveBuffer struct {
	data    [64 << 10]byte
	control [256]byte
}

var receiveBuffers = sync.Pool{New: func() any { return new(receiveBuffer) }}

func listenUDP(addr netip.AddrPort, config net.ListenConfig) (*net.UDPConn, error) {
	conn, err := config.ListenPacket(context.Background(), "udp", addr.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

func udpAddrPort(conn *net.UDPConn) netip.AddrPort {
	return unmapped(conn.LocalAddr().(*net.UDPAddr).AddrPort())
}

// serveUDP gives the flows of conn to the handler.
func (in *intake) serveUDP(conn *net.UDPConn, pinned service.Key, addressing addressing) {
	s := in.newUDPSocket(pinned, addressing)
	s.serve(conn, s.deliver)
}

func (in *intake) newUDPSocket(pinned service.Key, addressing addressing) *udpSocket {
	return &udpSocket{intake: in, addressing: addressing, pinned: pinned, flows: map[flowKey]*udpFlow{}}
}

// serve passes each datagram of conn to deliver until conn is closed, and then ends the flows.
func (s *udpSocket) serve(conn *net.UDPConn, deliver func(flowKey, []byte)) {
	s.loops.Go(func() {
		defer s.closeFlows()
		receive := func(fd uintptr) bool { return s.receive(fd, deliver) }
		raw, err := conn.SyscallConn()
		// One datagram a turn: closing the socket waits for the turn to end.
		for err == nil {
			err = raw.Read(receive)
		}
	})
}

// receive handles one datagram, and is false if none waits.
func (s *udpSocket) receive(fd uintptr, deliver func(flowKey, []byte)) bool {
	buffer := receiveBuffers.Get().(*receiveBuffer)
	defer receiveBuffers.Put(buffer)
	n, controlSize, _, from, err := syscall.Recvmsg(int(fd), buffer.data[:], buffer.control[:], 0)
	switch {
	case err == nil:
		key, ok := s.addressing.identify(sockaddrPort(from), buffer.control[:controlSize])
		if ok && !s.expected.isTest(s.arrival(key)) {
			deliver(key, buffer.data[:n])
		}
	case errors.Is(err, syscall.EAGAIN):
		return false
	case !errors.Is(err, syscall.EINTR):
		s.warn("cannot receive datagrams", os.NewSyscallError("recvmsg", err))
		time.Sleep(errorPause)
	}
	return true
}

func (s *udpSocket) arrival(key flowKey) route.Arrival {
	return route.Arrival{Protocol: service.UDP, Src: key.src, Dst: key.dst, Pinned: s.pinned}
}

func sockaddrPort(from syscall.Sockaddr) netip.AddrPort {
	switch from := from.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))
	case *syscall.SockaddrInet6:
		addr := netip.AddrFrom16(from.Addr).Unmap()
		if from.ZoneId != 0 {
			addr = addr.WithZone(strconv.Itoa(int(from.ZoneId)))
		}
		return netip.AddrPortFrom(addr, uint16(from.Port))
	}
	return netip.AddrPort{}
}

// deliver queues a copy of datagram. A flow that closes meanwhile has left the table, so the next turn starts another.
func (s *udpSocket) deliver(key flowKey, datagram []byte) {
	for {
		flow := s.flow(key)
		if flow == nil {
			s.handler.Limited(limitUDPFlows)
			return
		}
		first, err := flow.push(datagram)
		if errors.Is(err, net.ErrClosed) {
			continue
		}
		if err != nil {
			s.handler.Limited(limitUDPQueue)
		}
		if first {
			go s.handler.Datagrams(flow, s.arrival(key))
		}
		return
	}
}

// flow finds or adds the flow. It is nil past the limit.
func (s *udpSocket) flow(key flowKey) *udpFlow {
	s.mu.Lock()
	defer s.mu.Unlock()
	flow := s.flows[key]
	if flow == nil && take(&s.udp.flows, 1, maxUDPFlows) {
		flow = newUDPFlow(s, key)
		s.flows[key] = flow
	}
	return flow
}

func (s *udpSocket) forget(flow *udpFlow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flows[flow.key] == flow {
		delete(s.flows, flow.key)
		s.udp.flows.Add(-1)
	}
}

func (s *udpSocket) closeFlows() {
	s.mu.Lock()
	flows := slices.Collect(maps.Values(s.flows))
	s.mu.Unlock()
	for _, flow := range flows {
		flow.Close()
	}
}
