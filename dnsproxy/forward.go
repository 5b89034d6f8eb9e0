package dnsproxy

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// forward asks the upstream. Its reply is relayed, unless it leads to a name that is not the upstream's to answer.
func (s *Server) forward(ctx context.Context, r *request) {
	query := r.query.Copy()
	query.Question[0].Name = r.owner
	upstream, err := s.config.Exchange(ctx, query)
	if err != nil || upstream == nil {
		if !stopping(ctx) {
			s.warn("DNS upstream did not answer", "error", err)
			s.unanswerable(r)
		}
		return
	}
	ours := len(r.aliases)
	if decision := s.review(ctx, r, upstream); decision.Verdict != Forward {
		s.answer(r, decision)
		return
	}
	if ours > 0 {
		upstream.Answer, upstream.AuthenticatedData = slices.Concat(r.aliases[:ours], upstream.Answer), false
	}
	upstream.Extra = slices.DeleteFunc(upstream.Extra, s.isAddressOfOwnName)
	s.reply(r, SourceForwarded, relayedReply(r.query, upstream))
}

// review moves r along the reply's CNAME records, and stops at the first name that is not to be forwarded. If the
// upstream denies the last name, that one is decided again.
func (s *Server) review(ctx context.Context, r *request, upstream *dns.Msg) Decision {
	for range upstream.Answer { // a chain that is longer than the answer is a loop
		alias := aliasOf(r.owner, upstream.Answer)
		if alias == nil || r.question.Type == dns.TypeCNAME {
			break
		}
		r.follow(alias)
		if decision := s.settle(ctx, r.question, s.config.Decide(r.question)); decision.Verdict != Forward {
			return decision
		}
	}
	if upstream.Rcode != dns.RcodeNameError {
		return Decision{}
	}
	r.question.Denied = true
	return s.settle(ctx, r.question, s.config.Decide(r.question))
}

func aliasOf(name string, records []dns.RR) *dns.CNAME {
	for _, record := range records {
		if alias, ok := record.(*dns.CNAME); ok && strings.EqualFold(alias.Hdr.Name, name) {
			return alias
		}
	}
	return nil
}

// isAddressOfOwnName finds the real addresses that an upstream adds for the targets of SRV and MX records.
func (s *Server) isAddressOfOwnName(record dns.RR) bool {
	header := record.Header()
	if header.Rrtype != dns.TypeA && header.Rrtype != dns.TypeAAAA {
		return false
	}
	return s.config.Decide(Question{Name: plainName(header.Name), Absolute: true}).Verdict != Forward
}

func (s *Server) unanswerable(r *request) {
	switch s.config.Unanswerable {
	case Refuse:
		s.conclude(r, SourceUnanswerable, dns.RcodeRefused)
	case Drop:
		s.conclude(r, SourceUnanswerable, NoReply)
	default:
		s.conclude(r, SourceUnanswerable, dns.RcodeServerFailure)
	}
}

// stopping tells the server's end from a query's timeout.
func stopping(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }
