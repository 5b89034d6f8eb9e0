package link

import (
	"slices"
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

const (
	// An SDK or a router drops what it receives above 4 MiB. Once a peer reports more than peerBehind, what it holds
	// and what is in flight must together stay under peerRoom.
	peerBehind = 2 << 20
	peerRoom   = 3 << 20
	// queueCost is charged for each payload, because a router's queues count messages, not bytes.
	queueCost = 2 << 10
	// largeMessage, with its framing, fills four TLS records. smallMessage is for a slow path, and for when either side
	// is short of memory. Both are multiples of 8, for which the cipher is fastest.
	largeMessage = 64<<10 - 256
	smallMessage = 12 << 10
	// bulkMessage spares a router a good part of its work for each message. It is sent only behind bulkAbove bytes in
	// flight, so only to a peer that has memory to spare, and never as the first after a pause.
	bulkMessage = 128<<10 - 256
	bulkAbove   = 512 << 10
	// repeatToFullPeer is the least time between two copies of a payload that a full peer leaves unacknowledged.
	repeatToFullPeer = 10 * time.Second
)

// segment is a payload that the peer has yet to acknowledge.
type segment struct {
	payload
	sentAt time.Time
	user   bool // carries the application's bytes, so losing it is a loss
	queued bool
	acked  bool
}

func (s *segment) cost() int { return s.body.size() + queueCost }

func (s *segment) resent() bool { return s.has(xgress.PayloadFlagRetransmit) }

// outbound paces a circuit's payloads and resends the lost ones. A path keeps its order, nearly, so a payload counts
// as lost once a later one has been acknowledged.
type outbound struct {
	account *memory.Account

	next      int32
	unacked   queue[segment] // consecutive, from the oldest that is unacknowledged
	toSend    queue[int32]   // the sequences that wait for the link
	inFlight  int
	delivered int64 // the bytes that were acknowledged

	window       window
	peerBuffered int

	probeDue bool
	probedAt time.Time // of the oldest unanswered probe
}

// blocked reports whether the next payload must wait. Like the SDK, we send a full peer one payload at a time.
func (out *outbound) blocked() bool {
	switch {
	case out.peerBuffered == full:
		return out.inFlight > 0
	case out.peerBuffered > peerBehind && out.inFlight+out.peerBuffered >= peerRoom:
		return true
	}
	return out.inFlight >= min(out.window.size, out.affordable())
}

// affordable is the window that the memory budget allows.
// Part of the pool is kept for flows whose peer has shown that it reads.
func (out *outbound) affordable() int {
	if out.delivered > provenAfter {
		return smallMessage + out.account.Spare(memory.Sent, 1)
	}
	return smallMessage + out.account.Spare(memory.Sent, unprovenShare)
}

func (out *outbound) messageSize() int {
	switch {
	case out.peerBuffered >= peerRoom-1 || min(out.window.size, out.affordable()) <= minWindow:
		return smallMessage
	case out.inFlight >= bulkAbove:
		return bulkMessage
	}
	return largeMessage
}

// taken reports whether the peer has passed on all that was sent.
func (out *outbound) taken() bool { return out.unacked.len() == 0 && out.peerBuffered == 0 }

// owed reports whether any of the application's bytes are unacknowledged.
func (out *outbound) owed() bool {
	return slices.ContainsFunc(out.unacked.all(), func(s segment) bool { return s.user && !s.acked })
}

func (out *outbound) push(s segment) {
	s.sequence, s.queued = out.next, true
	out.next++
	out.inFlight += s.cost()
	out.unacked.push(s)
	out.toSend.push(s.sequence)
}

// pop returns the next payload to put on the link. Its data is valid only while the circuit stays locked.
func (out *outbound) pop(now time.Time) (p payload, ok bool) {
	for out.toSend.len() > 0 {
		if s := out.find(out.toSend.pop()); s != nil {
			s.queued, s.sentAt = false, now
			return s.payload, true
		}
	}
	if !out.probeDue {
		return payload{}, false
	}
	out.probeDue = false
	if out.probedAt.IsZero() {
		out.probedAt = now
	}
	return payload{flags: xgress.PayloadFlagRetransmit}, true
}

func (out *outbound) pending() bool { return out.toSend.len() > 0 || out.probeDue }

// probe asks the peer for a sign of life and the size of its buffer. A probe is an empty repeat of payload 0, which
// any peer acknowledges and ignores.
func (out *outbound) probe() {
	if first := out.find(0); first != nil {
		out.resend(first)
	} else if out.next > 0 {
		out.probeDue = true
	}
}

func (out *outbound) resend(s *segment) {
	if !s.queued {
		s.queued = true
		s.flags |= xgress.PayloadFlagRetransmit
		out.toSend.push(s.sequence)
	}
}

// acknowledge applies ack and reports whether it covered anything new.
func (out *outbound) acknowledge(ack acknowledgement, now time.Time) (progress bool) {
	out.peerBuffered = int(min(ack.buffered, full))
	inFlight := out.inFlight
	var passed time.Time // whatever was sent before this should have been acknowledged by now
	for _, sequence := range ack.sequences {
		s := out.find(sequence)
		if s == nil || s.sentAt.IsZero() {
			if sequence == 0 && !out.probedAt.IsZero() {
				passed = later(passed, out.probeAnswered())
			}
			continue
		}
		if !s.resent() { // or we could not tell which copy arrived
			rtt := now.Sub(s.sentAt)
			out.window.measured(rtt)
			out.window.acknowledged(s.cost(), inFlight, rtt)
			passed = later(passed, s.sentAt.Add(-out.window.rtt/2-2*time.Millisecond))
		}
		out.inFlight -= s.cost()
		out.delivered += int64(s.body.size())
		s.body.recycle()
		s.body, s.acked, progress = nil, true, true
	}
	for out.unacked.len() > 0 && out.unacked.all()[0].acked {
		out.unacked.pop()
	}
	out.resendBefore(passed, now)
	return progress
}

// probeAnswered returns the time before which unacknowledged payloads should now be sent again. A full peer has no use
// for them yet, apart from one that fills a gap in what it holds.
func (out *outbound) probeAnswered() time.Time {
	probedAt := out.probedAt
	out.probedAt = time.Time{}
	if out.peerBuffered < peerRoom {
		return probedAt
	}
	unacked := out.unacked.all()
	if slices.ContainsFunc(unacked, func(s segment) bool { return s.acked }) && !unacked[0].acked && !unacked[0].sentAt.After(probedAt) {
		out.resend(&unacked[0])
	}
	return probedAt.Add(-repeatToFullPeer)
}

// find returns the segment with this sequence if it is unacknowledged.
func (out *outbound) find(sequence int32) *segment {
	if sequence < 0 || sequence >= out.next {
		return nil
	}
	unacked := out.unacked.all()
	i := len(unacked) - int(out.next-sequence)
	if i < 0 || unacked[i].acked {
		return nil
	}
	return &unacked[i]
}

func (out *outbound) resendBefore(passed, now time.Time) {
	unacked := out.unacked.all()
	for i := range unacked {
		s := &unacked[i]
		if s.acked || s.queued {
			continue
		}
		if s.sentAt.After(passed) {
			if s.resent() {
				continue
			}
			return // and so were all the rest
		}
		if out.peerBuffered < full { // a full peer's silence is no sign of congestion
			out.window.lost(s.sentAt, now)
		}
		out.resend(s)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
