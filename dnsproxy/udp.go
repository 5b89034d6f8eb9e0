package dnsproxy

import (
	"context"
	"net"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
)

const (
	// batchSize is how many queries one system call reads, and so how many replies one writes.
	batchSize = 16
	// maxUDPQuery is several times the size of any real query. A longer one is cut, and gets FORMERR.
	maxUDPQuery = 4096
	// maxDatagram is the most that UDP carries over IPv4.
	maxDatagram = 65507
)

// serveUDP reads the queries that have queued up, and sends the replies that are ready at once together.
func (s *Server) serveUDP(ctx context.Context) {
	tasks := &workers{running: &s.tasks, next: make(chan func()), stop: ctx.Done()}
	if s.config.Addr.Addr().IsUnspecified() {
		s.serveWildcardUDP(ctx, tasks)
		return
	}
	out := &outbox{conn: s.udp, batches: ipv4.NewPacketConn(s.udp)} // its batches serve IPv6 as well
	queries := make([]ipv4.Message, batchSize)
	for i := range queries {
		queries[i].Buffers = [][]byte{make([]byte, maxUDPQuery)}
	}
	for {
		n, err := out.batches.ReadBatch(queries, 0)
		if err != nil {
			if !s.pauseAfter(err) {
				return
			}
			continue
		}
		if n > 1 {
			out.collect()
		}
		for _, query := range queries[:n] {
			s.handle(ctx, query.Buffers[0][:query.N], udpClient{out, query.Addr}, tasks)
		}
		out.flush()
	}
}

// outbox sends a reply at once, except between collect and flush, which only the reader calls.
type outbox struct {
	conn    *net.UDPConn
	batches *ipv4.PacketConn

	mu         sync.Mutex
	collecting bool
	replies    []ipv4.Message // the reader's alone while collecting is false
}

func (o *outbox) collect() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.collecting = true
}

// send ignores errors, as flush does: the client asks again, as after any loss.
func (o *outbox) send(reply []byte, to net.Addr) {
	o.mu.Lock()
	collected := o.collecting
	if collected {
		o.replies = append(o.replies, ipv4.Message{Buffers: [][]byte{reply}, Addr: to})
	}
	o.mu.Unlock()
	if !collected {
		_, _ = o.conn.WriteTo(reply, to)
	}
}

func (o *outbox) flush() {
	o.mu.Lock()
	o.collecting = false
	o.mu.Unlock()
	for rest := o.replies; len(rest) > 0; {
		sent, _ := o.batches.WriteBatch(rest, 0)
		rest = rest[max(sent, 1):] // a reply that cannot be sent is skipped
	}
	clear(o.replies)
	o.replies = o.replies[:0]
}

type udpClient struct {
	out  *outbox
	addr net.Addr
}

func (c udpClient) room(query *dns.Msg) int { return datagramRoom(query) }

func (c udpClient) send(reply []byte) { c.out.send(reply, c.addr) }

func datagramRoom(query *dns.Msg) int {
	if opt := query.IsEdns0(); opt != nil {
		return min(max(int(opt.UDPSize()), dns.MinMsgSize), maxDatagram)
	}
	return dns.MinMsgSize
}

// serveWildcardUDP serves a socket that is bound to every address, where a reply must come from the one that was asked.
func (s *Server) serveWildcardUDP(ctx context.Context, tasks starter) {
	buffer := make([]byte, maxUDPQuery)
	for {
		n, session, err := dns.ReadFromSessionUDP(s.udp, buffer)
		if err == nil {
			s.handle(ctx, buffer[:n], sessionClient{s.udp, session}, tasks)
		} else if !s.pauseAfter(err) {
			return
		}
	}
}

type sessionClient struct {
	conn    *net.UDPConn
	session *dns.SessionUDP
}

func (c sessionClient) room(query *dns.Msg) int { return datagramRoom(query) }

func (c sessionClient) send(reply []byte) {
	_, _ = dns.WriteToSessionUDP(c.conn, reply, c.session) // the client asks again, as after any loss
}
