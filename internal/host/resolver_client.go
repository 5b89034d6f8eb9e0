package host

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

const (
	// maxRecordTTL is that of our own answers. `ziti tunnel` gives every record a day, whatever its real TTL.
	maxRecordTTL = 60
	// maxTXTString is the length of one string of a TXT record.
	maxTXTString = 255
)

// Resolves reports whether DNS over the overlay carries questions of this type.
func Resolves(qtype uint16) bool {
	return qtype == dns.TypeMX || qtype == dns.TypeSRV || qtype == dns.TypeTXT
}

// resolverCircuit is the dialer's end of a circuit that was dialled for DNS over the overlay.
type resolverCircuit interface {
	Write(message []byte) (int, error)
	Next() ([]byte, error)
}

// ResolverReply is a host's reply to one question.
type ResolverReply struct {
	question dnsQuestion
	message  dnsMessage
}

// AskResolver is the dialer's side of Resolve. After an error the circuit is of no further use.
func AskResolver(circuit resolverCircuit, name string, qtype uint16) (ResolverReply, error) {
	reply := ResolverReply{question: dnsQuestion{Name: name, Type: qtype}}
	query := dnsMessage{ID: int(dns.Id()), Question: []dnsQuestion{reply.question}}
	encoded, _ := json.Marshal(query) // Strings and integers always encode.
	if _, err := circuit.Write(encoded); err != nil {
		return reply, err
	}
	encoded, err := circuit.Next()
	if err != nil {
		return reply, err
	}
	if json.Unmarshal(encoded, &reply.message) != nil || reply.message.ID != query.ID {
		return reply, fmt.Errorf("its reply is not DNS over the overlay: %.80q", encoded)
	}
	return reply, nil
}

// Records returns the answer. It is empty if the host knows of no such record, or does not allow the name.
func (r ResolverReply) Records() ([]dns.RR, error) {
	status, comment := r.message.Status, r.message.Comment
	switch {
	case status == dns.RcodeNameError, status == dns.RcodeFormatError, status == dns.RcodeNotImplemented:
		return nil, nil
	case status == dns.RcodeServerFailure && strings.HasSuffix(comment, "no such host"):
		return nil, nil // `ziti tunnel` has only this text to tell a missing record from a failure
	case status != dns.RcodeSuccess:
		return nil, fmt.Errorf("it answered %s: %.200s", dns.RcodeToString[status], fault.Printable(comment))
	}
	var records []dns.RR
	for _, answer := range r.message.Answer {
		if answer.Type == r.question.Type {
			records = append(records, recordFrom(r.question, answer))
		}
	}
	return records, nil
}

func recordFrom(q dnsQuestion, answer dnsAnswer) dns.RR {
	header := dns.RR_Header{Name: dns.Fqdn(q.Name), Rrtype: q.Type, Class: dns.ClassINET, Ttl: min(answer.TTL, maxRecordTTL)}
	switch q.Type {
	case dns.TypeMX:
		return &dns.MX{Hdr: header, Preference: answer.Priority, Mx: dns.Fqdn(answer.Data)}
	case dns.TypeSRV:
		return &dns.SRV{Hdr: header, Priority: answer.Priority, Weight: answer.Weight, Port: answer.Port, Target: dns.Fqdn(answer.Data)}
	}
	record := &dns.TXT{Hdr: header}
	for part := range slices.Chunk([]byte(answer.Data), maxTXTString) {
		record.Txt = append(record.Txt, strings.ReplaceAll(string(part), `\`, `\\`)) // Txt has zone-file escapes
	}
	if record.Txt == nil {
		record.Txt = []string{""}
	}
	return record
}
