package dnsproxy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func plainSamples(t testing.TB) (samples [][]byte) {
	longest := strings.Repeat(strings.Repeat("x", 63)+".", 3) + strings.Repeat("y", 61) + "."
	for _, name := range []string{"GateWay.ziti.", "_a-1.", longest} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			samples = append(samples, packed(t, question(name, qtype), nil),
				packed(t, question(name, qtype).SetEdns0(4096, true), func(m *dns.Msg) { m.AuthenticatedData, m.CheckingDisabled = true, true }))
		}
	}
	return samples
}

func TestUsualQueriesArePlain(t *testing.T) {
	for _, message := range plainSamples(t) {
		q, ok := parsePlain(message)
		if !ok || q.ownReply(Decision{Verdict: Own, Alias: "a.test", Addr: netip.MustParseAddr(ownAddress)}) == nil {
			t.Errorf("%q takes the general way", message)
		}
	}
}

func FuzzPlainQueriesAreAnsweredAsAnyOther(f *testing.F) {
	for _, message := range plainSamples(f) {
		f.Add(message, false)
		f.Add(message, true)
	}
	f.Fuzz(func(t *testing.T, message []byte, aliased bool) {
		plain, ok := parsePlain(message)
		if !ok {
			return
		}
		query, rcode := parse(message)
		if rcode != dns.RcodeSuccess || questionOf(query.Question[0]) != plain.question {
			t.Fatalf("read %+v, but dns.Msg gives rcode %d for\n%s", plain.question, rcode, query)
		}
		decision := Decision{Verdict: Own, Addr: netip.MustParseAddr(ownAddress)}
		if aliased {
			decision.Alias = "gateway.ziti"
		}
		r := newRequest(query, nil)
		r.followAlias(decision)
		var got dns.Msg
		check(t, got.Unpack(plain.ownReply(decision)))
		if want := ownReply(r, decision); got.String() != want.String() {
			t.Fatalf("got\n%s\nwant\n%s", &got, want)
		}
	})
}
