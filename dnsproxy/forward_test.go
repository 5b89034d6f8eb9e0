package dnsproxy

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// summary gives a reply's rcode and its records, without their TTL and class.
func summary(reply *dns.Msg) string {
	text := dns.RcodeToString[reply.Rcode]
	for _, record := range append(reply.Answer, reply.Extra...) {
		fields := strings.Fields(record.String())
		text += fmt.Sprint("; ", fields[0], " ", strings.Join(fields[3:], " "))
	}
	return text
}

func records(t testing.TB, texts ...string) (parsed []dns.RR) {
	for _, text := range texts {
		record, err := dns.NewRR(text)
		check(t, err)
		parsed = append(parsed, record)
	}
	return parsed
}

func TestDecisionsAndTheUpstreamsAliases(t *testing.T) {
	own := Decision{Verdict: Own, Addr: netip.MustParseAddr(ownAddress)}
	later := func(d Decision) func(context.Context) Decision { return func(context.Context) Decision { return d } }
	decide := func(q Question) Decision {
		switch {
		case q.Name == "own.test":
			return own
		case q.Name == "absent.test":
			return Decision{Verdict: Absent}
		case q.Name == "slow.test":
			return Decision{Verdict: Fail, Wait: later(Decision{Verdict: Fail, Wait: later(own)})}
		case q.Name == "new.test" && q.Denied:
			return Decision{Wait: later(own)}
		case q.Name == "text.test":
			return Decision{Verdict: Own, Records: records(t, "text.test. TXT hello")}
		case q.Name == "own.test.search" && !q.Absolute:
			return Decision{Verdict: Own, Addr: own.Addr, Alias: "own.test"}
		case q.Name == "real.test.search":
			return Decision{Alias: "real.test"}
		}
		return Decision{}
	}
	exchange := func(_ context.Context, query *dns.Msg) (*dns.Msg, error) {
		reply := new(dns.Msg).SetReply(query)
		switch query.Question[0].Name {
		case "chain.test.":
			reply.Answer = records(t, "Own.Test. CNAME cdn.test.", "b.test. CNAME Own.Test.", "chain.test. CNAME B.test.", "cdn.test. A 192.0.2.1")
		case "dangling.test.":
			reply.Answer, reply.Rcode = records(t, "dangling.test. CNAME new.test."), dns.RcodeNameError
		case "zoned.test.":
			reply.Answer = records(t, "zoned.test. CNAME absent.test.", "absent.test. A 192.0.2.1")
		case "full.test.":
			reply.Answer = records(t, "full.test. CNAME own.test.search.", "own.test.search. A 192.0.2.1")
		case "loop.test.":
			reply.Answer = records(t, "loop.test. CNAME loop.test.")
		case "real.test.":
			reply.Answer = records(t, "real.test. A 192.0.2.1")
		case "mail.test.":
			reply.Answer, reply.Extra = records(t, "mail.test. MX 1 own.test."), records(t, "own.test. A 192.0.2.1", "real.test. A 192.0.2.1")
		default:
			reply.Rcode = dns.RcodeNameError
		}
		return reply, nil
	}
	s := serve(t, Config{Decide: decide, Exchange: exchange})
	for _, network := range []string{"udp", "tcp"} {
		conn := connect(t, network, s.Addr())
		for asked, want := range map[string]string{
			"slow.test. A":          "NOERROR; slow.test. A " + ownAddress,
			"new.test. A":           "NOERROR; new.test. A " + ownAddress,
			"gone.test. A":          "NXDOMAIN",
			"Text.Test. TXT":        `NOERROR; Text.Test. TXT "hello"`,
			"own.test.search. A":    "NOERROR; own.test.search. CNAME own.test.; own.test. A " + ownAddress,
			"own.test.search. AAAA": "NOERROR; own.test.search. CNAME own.test.",
			"real.test.search. A":   "NOERROR; real.test.search. CNAME real.test.; real.test. A 192.0.2.1",
			"chain.test. A":         "NOERROR; chain.test. CNAME B.test.; b.test. CNAME Own.Test.; Own.Test. A " + ownAddress,
			"chain.test. AAAA":      "NOERROR; chain.test. CNAME B.test.; b.test. CNAME Own.Test.",
			"dangling.test. A":      "NOERROR; dangling.test. CNAME new.test.; new.test. A " + ownAddress,
			"zoned.test. A":         "NXDOMAIN; zoned.test. CNAME absent.test.",
			"full.test. A":          "NOERROR; full.test. CNAME own.test.search.; own.test.search. A 192.0.2.1",
			"loop.test. A":          "NOERROR; loop.test. CNAME loop.test.",
			"mail.test. MX":         "NOERROR; mail.test. MX 1 own.test.; real.test. A 192.0.2.1",
		} {
			name, qtype, _ := strings.Cut(asked, " ")
			if got := summary(ask(t, conn, question(name, dns.StringToType[qtype]))); got != want {
				t.Errorf("%s over %s:\n got %s\nwant %s", asked, network, got, want)
			}
		}
	}
}

func TestWaitingQueriesAreLimitedAndDelayNoOther(t *testing.T) {
	release := make(chan struct{})
	s := serve(t, Config{Exchange: manyRecords, Decide: func(q Question) Decision {
		if q.Name != "slow.test" {
			return Decision{}
		}
		return Decision{Verdict: Absent, Wait: func(context.Context) Decision {
			<-release
			return Decision{Verdict: Own}
		}}
	}})
	conn := connect(t, "tcp", s.Addr())
	for range MaxWaiting {
		check(t, conn.WriteMsg(question("slow.test.", dns.TypeTXT)))
	}
	oneMore, forwarded := ask(t, conn, question("slow.test.", dns.TypeTXT)), ask(t, conn, question("many.example.", dns.TypeA))
	close(release)
	if oneMore.Rcode != dns.RcodeNameError || len(forwarded.Answer) == 0 {
		t.Errorf("got\n%s\n%s", oneMore, forwarded)
	}
	for range MaxWaiting {
		if reply := read(t, conn); reply.Rcode != dns.RcodeSuccess {
			t.Fatalf("got %s", reply)
		}
	}
}
