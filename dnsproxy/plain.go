package dnsproxy

import (
	"encoding/binary"

	"github.com/miekg/dns"
)

// Offsets and values in a message, from RFC 1035 and RFC 6891.
const (
	flagsAt, questionCountAt, answerCountAt, extraCountAt = 2, 4, 6, 10

	flagResponse, flagAuthoritative, flagRecursionDesired = 0x8000, 0x0400, 0x0100
	flagRecursionAvailable, flagAuthenticData             = 0x0080, 0x0020
	flagCheckingDisabled                                  = 0x0010

	maxLabelSize, maxNameSize = 63, 255
	pointerFlag               = 0xc000

	// An OPT record without options is the root's name, its type, a size, an rcode, a version, flags and a length.
	optSize, optVersionAt, optFlagsAt, optLengthAt = 11, 6, 7, 9
	optFlagDNSSEC                                  = 0x80
)

// plainQuery is a query as stub resolvers write it: one question about a host name, and at most an OPT record without
// options. Our own answer to it is written straight from its bytes, which spares most of the work outside the kernel.
// Every other query, and every other answer, goes through dns.Msg.
type plainQuery struct {
	question Question
	head     []byte // the header and the question
	opt      []byte // empty without EDNS
}

// parsePlain reports whether message is a plain query. The result refers to message.
func parsePlain(message []byte) (plainQuery, bool) {
	const allowedFlags = flagRecursionDesired | flagAuthenticData | flagCheckingDisabled
	const oneQuestionAlone = "\x00\x01\x00\x00\x00\x00"
	if len(message) < headerSize || uint16At(message, flagsAt)&^allowedFlags != 0 || string(message[questionCountAt:extraCountAt]) != oneQuestionAlone {
		return plainQuery{}, false
	}
	name, rest := parseHostName(message[headerSize:])
	if name == "" || len(rest) < 4 {
		return plainQuery{}, false
	}
	qtype, class, opt := uint16At(rest, 0), uint16At(rest, 2), rest[4:]
	extras := uint16At(message, extraCountAt)
	ok := class == dns.ClassINET && (qtype == dns.TypeA || qtype == dns.TypeAAAA) &&
		(extras == 0 && len(opt) == 0 || extras == 1 && isEmptyOPT(opt))
	return plainQuery{Question{Name: name, Type: qtype}, message[:len(message)-len(opt)], opt}, ok
}

// parseHostName returns the name in the form of Question.Name, and what follows it. The name is empty unless it has
// only letters, digits, hyphens and underscores, and no pointer.
func parseHostName(wire []byte) (string, []byte) {
	name := make([]byte, 0, maxNameSize)
	for len(wire) > 0 && wire[0] != 0 {
		size := int(wire[0])
		if size > maxLabelSize || size >= len(wire) || len(name)+size+2 > maxNameSize {
			return "", nil
		}
		for _, c := range wire[1 : 1+size] {
			switch {
			case 'A' <= c && c <= 'Z':
				c += 'a' - 'A'
			case 'a' <= c && c <= 'z', '0' <= c && c <= '9', c == '-', c == '_':
			default:
				return "", nil
			}
			name = append(name, c)
		}
		name, wire = append(name, '.'), wire[1+size:]
	}
	if len(wire) == 0 || len(name) == 0 {
		return "", nil
	}
	return string(name[:len(name)-1]), wire[1:]
}

func isEmptyOPT(record []byte) bool {
	return len(record) == optSize && record[0] == 0 && uint16At(record, 1) == dns.TypeOPT &&
		record[optVersionAt] == 0 && uint16At(record, optLengthAt) == 0
}

func uint16At(wire []byte, offset int) uint16 { return binary.BigEndian.Uint16(wire[offset:]) }

// ownReply returns what the general ownReply would pack, or nil if the decision needs that one.
func (q plainQuery) ownReply(decision Decision) []byte {
	wantsAddress := q.question.Type == dns.TypeA
	if decision.Verdict != Own || decision.Wait != nil || len(decision.Records) > 0 || wantsAddress && !decision.Addr.Is4() {
		return nil
	}
	const recordsRoom = 48 // for two records without the alias's name, and OPT
	reply := append(make([]byte, 0, len(q.head)+len(decision.Alias)+recordsRoom), q.head...)
	echoed := uint16At(reply, flagsAt) & (flagRecursionDesired | flagCheckingDisabled)
	binary.BigEndian.PutUint16(reply[flagsAt:], flagResponse|flagAuthoritative|flagRecursionAvailable|echoed)

	ownerAt := headerSize
	if decision.Alias != "" {
		var target [maxNameSize]byte
		size, err := dns.PackDomainName(dns.Fqdn(decision.Alias), target[:], 0, nil, false)
		if err != nil {
			return nil
		}
		reply = appendAnswer(reply, ownerAt, dns.TypeCNAME, target[:size])
		ownerAt = len(reply) - size
	}
	if wantsAddress {
		address := decision.Addr.As4()
		reply = appendAnswer(reply, ownerAt, dns.TypeA, address[:])
	}
	if len(q.opt) > 0 {
		reply = append(reply, 0, 0, byte(dns.TypeOPT), ednsSize>>8, ednsSize&0xff, 0, 0, q.opt[optFlagsAt]&optFlagDNSSEC, 0, 0, 0)
	}
	if len(reply) > dns.MinMsgSize {
		return nil
	}
	return reply
}

// appendAnswer adds a record for the name that reply has at ownerAt, and counts it in the header.
func appendAnswer(reply []byte, ownerAt int, rrtype uint16, data []byte) []byte {
	binary.BigEndian.PutUint16(reply[answerCountAt:], uint16At(reply, answerCountAt)+1)
	reply = binary.BigEndian.AppendUint16(reply, pointerFlag|uint16(ownerAt))
	reply = binary.BigEndian.AppendUint16(reply, rrtype)
	reply = binary.BigEndian.AppendUint16(reply, dns.ClassINET)
	reply = binary.BigEndian.AppendUint32(reply, ttl)
	reply = binary.BigEndian.AppendUint16(reply, uint16(len(data)))
	return append(reply, data...)
}
