package link

import (
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

const (
	// The window is what may be unacknowledged. A router drops what its queues cannot hold, so it starts small,
	// grows while all arrives and shrinks at a loss.
	minWindow   = 128 << 10
	startWindow = 256 << 10
	maxWindow   = 2 << 20
	// peerRoom keeps clear of the 4 MiB above which an SDK or a router drops what it receives.
	peerRoom = 3 << 20
	// queueCost is charged for each payload, because a router's queues count messages, not bytes.
	queueCost = 2 << 10
	// largeMessage, with its framing, fills four TLS records. smallMessage is for when either side is short of memory.
	largeMessage = 64<<10 - 256
	smallMessage = 12 << 10
	// repeatToFullPeer is the least time between two copies of a payload that a full peer leaves unacknowledged.
	repeatToFullPeer = 10 * time.Second
)

// segment is a payload that the peer has yet to acknowledge.
type segment struct {
	xgress.Payload
	user   bool // carries the application's bytes, so losing it is a loss
	sentAt time.Time
	queued bool
	resent bool
	acked  bool
}

func (s *segment) cost() int { return len(s.Data) + queueCost }

// outbound paces a circuit's payloads and resends the lost ones. A path keeps its order, nearly, so a payload counts
// as lost once a later one has been acknowledged.
type outbound struct {
	account *memory.Account

	next     int32
	unacked  []*segment // consecutive, from the oldest that is unacknowledged
	queue    []*segment // waiting for the link
	inFlight int

	window       int
	shrunkAt     time.Time
	peerBuffered int
	rtt          time.Duration

	probeDue bool
	probedAt time.Time // of the oldest unanswered probe
}

// blocked reports whether the next payload must wait. Like the SDK, we send a full peer one payload at a time.
func (out *outbound) blocked() bool {
	if out.peerBuffered == full {
		return out.inFlight > 0
	}
	return out.inFlight >= min(out.window, out.affordable()) || out.inFlight+out.peerBuffered >= peerRoom
}

// affordable is the window that the memory budget allows.
func (out *outbound) affordable() int { return smallMessage + out.account.Spare(memory.Sent, 1)/2 }

func (out *outbound) messageSize() int {
	if out.peerBuffered >= peerRoom-1 || out.affordable() < largeMessage {
		return smallMessage
	}
	return largeMessage
}

// taken reports whether the peer has passed on all that was sent.
func (out *outbound) taken() bool { return len(out.unacked) == 0 && out.peerBuffered == 0 }

// owed reports whether any of the application's bytes are unacknowledged.
func (out *outbound) owed() bool {
	for _, s := range out.unacked {
		if s.user && !s.acked {
			return true
		}
	}
	return false
}

func (out *outbound) push(s *segment) {
	s.Sequence, s.queued = out.next, true
	out.next++
	out.inFlight += s.cost()
	out.unacked, out.queue = append(out.unacked, s), append(out.queue, s)
}

// pop returns the next payload to put on the link, or nil.
func (out *outbound) pop(now time.Time) *xgress.Payload {
	for len(out.queue) > 0 {
		s := out.queue[0]
		out.queue[0] = nil
		out.queue = out.queue[1:]
		if !s.acked {
			s.queued, s.sentAt = false, now
			return &s.Payload
		}
	}
	if !out.probeDue {
		return nil
	}
	out.probeDue = false
	if out.probedAt.IsZero() {
		out.probedAt = now
	}
	return &xgress.Payload{Flags: uint32(xgress.PayloadFlagRetransmit)}
}

func (out *outbound) pending() bool { return len(out.queue) > 0 || out.probeDue }

// probe asks the peer for a sign of life and the size of its buffer. A probe is an empty repeat of payload 0, which
// any peer acknowledges and ignores.
func (out *outbound) probe() {
	if len(out.unacked) > 0 && out.unacked[0].Sequence == 0 {
		out.resend(out.unacked[0])
	} else if out.next > 0 {
		out.probeDue = true
	}
}

func (out *outbound) resend(s *segment) {
	if !s.queued {
		s.queued, s.resent = true, true
		s.MarkAsRetransmit()
		out.queue = append(out.queue, s)
	}
}

// acknowledge applies ack and reports whether it covered anything new.
func (out *outbound) acknowledge(ack *xgress.Acknowledgement, now time.Time) (progress bool) {
	out.peerBuffered = int(min(ack.RecvBufferSize, full))
	var passed time.Time // whatever was sent before this should have been acknowledged by now
	for _, sequence := range ack.Sequence {
		s := out.find(sequence)
		if s == nil {
			if sequence == 0 && !out.probedAt.IsZero() {
				if out.peerBuffered == full {
					out.probedAt = out.probedAt.Add(-repeatToFullPeer)
				}
				passed, out.probedAt = later(passed, out.probedAt), time.Time{}
			}
			continue
		}
		s.acked, progress = true, true
		out.inFlight -= s.cost()
		out.grow(s.cost())
		if !s.resent { // or we could not tell which copy arrived
			out.rtt += (now.Sub(s.sentAt) - out.rtt) / 4
			passed = later(passed, s.sentAt.Add(-out.rtt/2-2*time.Millisecond))
		}
	}
	for len(out.unacked) > 0 && out.unacked[0].acked {
		out.unacked[0] = nil
		out.unacked = out.unacked[1:]
	}
	out.resendBefore(passed, now)
	return progress
}

// find returns the segment with this sequence if it was sent and is unacknowledged.
func (out *outbound) find(sequence int32) *segment {
	if sequence < 0 || sequence >= out.next {
		return nil
	}
	i := len(out.unacked) - int(out.next-sequence)
	if i < 0 || out.unacked[i].acked || out.unacked[i].sentAt.IsZero() {
		return nil
	}
	return out.unacked[i]
}

func (out *outbound) grow(acked int) {
	if !out.shrunkAt.IsZero() {
		acked /= 16
	}
	out.window = min(out.window+acked, maxWindow)
}

func (out *outbound) resendBefore(passed, now time.Time) {
	for _, s := range out.unacked {
		if s.acked || s.queued {
			continue
		}
		if s.sentAt.After(passed) {
			if s.resent {
				continue
			}
			return // and so were all the rest
		}
		// One loss or many in a round trip is one sign of congestion. A full peer's silence is none.
		if s.sentAt.After(out.shrunkAt) && out.peerBuffered < full {
			out.window, out.shrunkAt = max(out.window*2/3, minWindow), now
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
