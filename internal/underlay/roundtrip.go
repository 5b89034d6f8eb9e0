package underlay

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

// packed is a query that attempts share and never change. They can outlive the call, so it holds nothing of the caller's.
type packed struct {
	wire     []byte
	id       uint16
	question []dns.Question
	udpSize  uint16
}

func pack(message *dns.Msg) (packed, error) {
	wire, err := message.Pack()
	if err != nil {
		return packed{}, fault.New(fault.DNSUpstream, "the DNS query cannot be sent: %w", err)
	}
	// Some servers send more than was asked for, so there is always room for the usual EDNS size.
	query := packed{wire: wire, id: message.Id, question: slices.Clone(message.Question), udpSize: dns.DefaultMsgSize}
	if options := message.IsEdns0(); options != nil {
		query.udpSize = max(query.udpSize, options.UDPSize())
	}
	return query, nil
}

// roundTrip uses a port and an id of its own, so that a forged reply has to guess both.
func (d *Dialer) roundTrip(ctx context.Context, network string, server netip.AddrPort, query packed) (reply *dns.Msg, err error) {
	if network == "udp" {
		reply, err = d.roundTripUDP(ctx, server, query)
	} else {
		reply, err = d.roundTripTCP(ctx, server, query)
	}
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return reply, err
}

func (d *Dialer) roundTripUDP(ctx context.Context, server netip.AddrPort, query packed) (*dns.Msg, error) {
	socket, err := d.openDNSSocket(ctx, server)
	if err != nil {
		return nil, err
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = socket.Close() })
	reply, err := socket.exchange(query)
	if keepOpen() {
		d.pod.sockets.release(socket)
	}
	return reply, err
}

// exchange sends query again and again, until its reply comes or the socket fails.
func (s *dnsSocket) exchange(query packed) (*dns.Msg, error) {
	if len(s.buffer) < int(query.udpSize) {
		s.buffer = make([]byte, query.udpSize)
	}
	read := func() ([]byte, error) {
		n, err := s.Read(s.buffer)
		return slices.Clone(s.buffer[:n]), err
	}
	wire := query.withRandomID()
	for resend := firstResend; ; resend *= 2 {
		_ = s.SetReadDeadline(time.Now().Add(resend))
		if _, err := s.Write(wire); err != nil {
			return nil, err
		}
		reply, err := query.await(read, binary.BigEndian.Uint16(wire))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return reply, err
		}
	}
}

func (d *Dialer) roundTripTCP(ctx context.Context, server netip.AddrPort, query packed) (*dns.Msg, error) {
	socket, err := d.connect(ctx, "tcp", server, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	conn, wire := &dns.Conn{Conn: socket}, query.withRandomID()
	if _, err := conn.Write(wire); err != nil {
		return nil, err
	}
	return query.await(func() ([]byte, error) { return conn.ReadMsgHeader(nil) }, binary.BigEndian.Uint16(wire))
}

// await reads until the reply to q arrives under id, and passes over anything else.
func (q packed) await(read func() ([]byte, error), id uint16) (*dns.Msg, error) {
	for {
		wire, err := read()
		if err != nil && !errors.Is(err, dns.ErrShortRead) {
			return nil, err
		}
		if reply := q.accept(wire, id); reply != nil {
			return reply, nil
		}
	}
}

func (q packed) withRandomID() []byte {
	wire := slices.Clone(q.wire)
	_, _ = rand.Read(wire[:2])
	return wire
}

// accept returns the message in wire if it is the reply to q under id, and else nil.
func (q packed) accept(wire []byte, id uint16) *dns.Msg {
	reply := new(dns.Msg)
	err := reply.Unpack(wire)
	readable := err == nil || reply.Truncated // a server may truncate in the middle of a record
	if !readable || reply.Id != id || !q.answeredBy(reply) {
		return nil
	}
	reply.Id, reply.Question = q.id, slices.Clone(q.question)
	return reply
}

func (q packed) answeredBy(reply *dns.Msg) bool {
	// A server that rejects a query need not repeat it.
	rejected := len(reply.Question) == 0 && len(reply.Answer) == 0 && !conclusive(reply)
	return reply.Response && (rejected || slices.EqualFunc(q.question, reply.Question, func(a, b dns.Question) bool {
		return a.Qtype == b.Qtype && a.Qclass == b.Qclass && strings.EqualFold(a.Name, b.Name)
	}))
}
