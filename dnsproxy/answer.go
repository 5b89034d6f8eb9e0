package dnsproxy

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// holdTimeout ends before musl's first retry at 2.5 s.
	holdTimeout = 2 * time.Second
	// forwardTimeout ends before glibc, musl and Go give up at 5 s, so that they hear of the failure.
	forwardTimeout = 4500 * time.Millisecond
)

// client is the way back to whoever sent a query. It is safe for concurrent use.
type client interface {
	// room returns the size of the largest reply to query.
	room(query *dns.Msg) int
	send(reply []byte)
}

// request is a query with its way back.
type request struct {
	query *dns.Msg
	from  client
}

// handle answers message at once if it can, and else on a goroutine of waiting. It does not keep message.
func (s *Server) handle(ctx context.Context, message []byte, from client, waiting *sync.WaitGroup) {
	query, rcode := parse(message)
	r := request{query, from}
	if rcode != dns.RcodeSuccess {
		s.conclude(r, SourceInvalid, rcode)
		return
	}
	addr, verdict := s.lookup(query)
	switch {
	case verdict != Pending && (verdict != Forward || s.config.Exchange == nil):
		s.answer(ctx, r, addr, verdict)
	case s.inFlight.TryAcquire(1):
		waiting.Go(func() {
			defer s.inFlight.Release(1)
			s.answerLater(ctx, r, verdict)
		})
	default:
		s.warnLimit("queries in flight", MaxInFlight)
		s.conclude(r, SourceLimited, dns.RcodeRefused)
	}
}

func (s *Server) lookup(query *dns.Msg) (netip.Addr, Verdict) {
	question := query.Question[0]
	return s.config.Lookup(strings.ToLower(strings.TrimSuffix(question.Name, ".")), wantsAddress(question))
}

func (s *Server) answerLater(ctx context.Context, r request, verdict Verdict) {
	var addr netip.Addr
	if verdict == Pending {
		select {
		case <-s.config.Settled:
		case <-time.After(holdTimeout):
		case <-ctx.Done():
			return
		}
		addr, verdict = s.lookup(r.query)
	}
	s.answer(ctx, r, addr, verdict)
}

// answer blocks only to forward.
func (s *Server) answer(ctx context.Context, r request, addr netip.Addr, verdict Verdict) {
	switch verdict {
	case Forward:
		s.forward(ctx, r)
	case Own:
		s.reply(r, SourceOwn, ownReply(r.query, addr))
	case Absent:
		s.reply(r, SourceOwn, absentReply(r.query))
	case Pending:
		s.conclude(r, SourceHeld, dns.RcodeServerFailure)
	default:
		s.conclude(r, SourceOwn, dns.RcodeServerFailure)
	}
}

func (s *Server) forward(ctx context.Context, r request) {
	if s.config.Exchange != nil {
		bounded, cancel := context.WithTimeout(ctx, forwardTimeout)
		defer cancel()
		upstream, err := s.config.Exchange(bounded, r.query.Copy())
		if err == nil && upstream != nil {
			s.reply(r, SourceForwarded, relayedReply(r.query, upstream))
			return
		}
		if ctx.Err() != nil {
			return
		}
		s.warn("DNS upstream did not answer", "error", err)
	}
	switch s.config.Unanswerable {
	case Refuse:
		s.conclude(r, SourceUnanswerable, dns.RcodeRefused)
	case Drop:
		s.conclude(r, SourceUnanswerable, NoReply)
	default:
		s.conclude(r, SourceUnanswerable, dns.RcodeServerFailure)
	}
}

// conclude ends a request with an rcode and no records.
func (s *Server) conclude(r request, source Source, rcode int) {
	if rcode == NoReply {
		s.config.Observe(source, NoReply)
		return
	}
	s.reply(r, source, emptyReply(r.query, rcode))
}

func (s *Server) reply(r request, source Source, reply *dns.Msg) {
	room := r.from.room(r.query)
	reply.Truncate(room)
	packed, err := reply.Pack()
	if err != nil || len(packed) > room {
		// The upstream said what this client cannot be told, such as an extended rcode without EDNS.
		reply = emptyReply(r.query, dns.RcodeServerFailure)
		if packed, err = reply.Pack(); err != nil {
			s.config.Observe(source, NoReply)
			return
		}
	}
	s.config.Observe(source, reply.Rcode)
	r.from.send(packed)
}
