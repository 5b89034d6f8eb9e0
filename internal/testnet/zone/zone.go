// Package zone is a DNS server that knows its own records and nothing else.
package zone

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/miekg/dns"
)

// keptQuestions bounds the record of questions, so that a soak does not grow it.
const keptQuestions = 10_000

// Zone holds records. The zero value is empty, and it is safe for concurrent use.
type Zone struct {
	mu      sync.Mutex
	records map[string][]dns.RR // by canonical name
	asked   []string
}

// Set replaces a name's records, each given as in a zone file without the name: "A 192.0.2.1". With none, the name
// no longer exists.
func (z *Zone) Set(name string, records ...string) error {
	name = dns.CanonicalName(name)
	var parsed []dns.RR
	for _, record := range records {
		rr, err := dns.NewRR(name + " 30 IN " + record)
		if err != nil {
			return fmt.Errorf("record for %s: %w", name, err)
		}
		parsed = append(parsed, rr)
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.records == nil {
		z.records = map[string][]dns.RR{}
	}
	z.records[name] = parsed
	return nil
}

// Asked reports whether a recent question was about name.
func (z *Zone) Asked(name string) bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	return slices.Contains(z.asked, dns.CanonicalName(name))
}

// follow returns the CNAME records that lead on from name, and the records at their end. The caller holds mu.
func (z *Zone) follow(name string) (aliases, records []dns.RR) {
	records = z.records[name]
	for len(records) == 1 && len(aliases) < len(z.records) {
		alias, ok := records[0].(*dns.CNAME)
		if !ok {
			break
		}
		aliases, records = append(aliases, alias), z.records[dns.CanonicalName(alias.Target)]
	}
	return aliases, records
}

// ServeDNS answers one query, truncated to what the client takes over UDP.
func (z *Zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0] // the server has refused any other count
	name := dns.CanonicalName(question.Name)
	z.mu.Lock()
	aliases, records := z.follow(name)
	z.asked = append(z.asked[max(0, len(z.asked)+1-keptQuestions):], name)
	z.mu.Unlock()

	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Answer = true, aliases
	if len(records) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	for _, rr := range records {
		if rr.Header().Rrtype == question.Qtype {
			reply.Answer = append(reply.Answer, rr)
		}
	}
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		size = int(edns.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply) // the client has gone
}

// Serve answers on UDP and TCP at address, until stop is called.
func (z *Zone) Serve(address netip.AddrPort) (stop func(), err error) {
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("DNS server: %w", err)
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		_ = packets.Close()
		return nil, fmt.Errorf("DNS server: %w", err)
	}
	servers := []*dns.Server{{PacketConn: packets, Handler: z}, {Listener: streams, Handler: z}}
	for _, server := range servers {
		started, notify := context.WithCancel(context.Background())
		server.NotifyStartedFunc = notify
		go func() {
			defer notify()
			_ = server.ActivateAndServe() // it ends when stopped
		}()
		<-started.Done()
	}
	return func() {
		for _, server := range servers {
			_ = server.Shutdown()
		}
	}, nil
}
