package link

import (
	"errors"
	"io"
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

const (
	// dropAbove is the most that a circuit holds, unless one message alone is larger. It leaves room for the 4 MiB
	// that an SDK may have in flight when it is told to stop.
	dropAbove = 6 << 20
	// usualPayload is the largest that a router or a tunneler sends. An application's own SDK may send any size.
	usualPayload = 65 << 10
	// heldCost is the memory that a payload takes beside its data.
	heldCost = 256
)

var (
	errPeerBroke = errors.New("the far side broke off")
	errChunked   = errors.New("the far side splits its messages (a router's mtu option), which is not supported")
)

// inbound puts a circuit's payloads in order and keeps them for the reader. A payload for which there is no memory is
// dropped without an acknowledgement, so its sender keeps it and sends it again.
type inbound struct {
	account *memory.Account
	pacer

	// endMayBeEOF is set while the peer may not know that we understand EOF, and would send an end of circuit instead.
	endMayBeEOF bool
	peerHasEOF  bool
	// peerFinished is set once the end of the stream has arrived, even ahead of other payloads.
	peerFinished bool
	// nextTooLarge is set while the payload that the reader waits for does not fit in the budget.
	nextTooLarge bool

	next         int32 // the sequence that the stream is waiting for
	highest      int32 // one past the highest seen
	droppedBelow int32 // one past the highest dropped
	early        map[int32]payload
	ready        queue[*buffer]
	buffered     int   // the cost of early and ready
	lent         int   // the cost of what the reader is passing on
	end          error // what follows ready: io.EOF, a failure, or nil while more may come
}

func (in *inbound) held() int { return in.buffered + in.lent }

// drained reports whether the reader has passed on all that has arrived in order.
func (in *inbound) drained() bool { return in.ready.len() == 0 && in.lent == 0 }

// missing reports whether a payload was sent that we do not have.
func (in *inbound) missing() bool { return in.end == nil && in.highest > in.next }

// waitsAtGap reports whether only a missing payload holds up the reader.
func (in *inbound) waitsAtGap() bool { return in.missing() && in.drained() }

// accept takes a payload, and its buffer.
func (in *inbound) accept(p payload, now time.Time) {
	in.heard(&p, now)
	if _, isEarly := in.early[p.sequence]; isEarly || p.sequence < in.next {
		in.repeated(&p)
		p.body.recycle()
		return
	}
	expected := p.sequence == in.next && in.highest == in.next
	in.highest = max(in.highest, p.sequence+1)
	in.peerFinished = in.peerFinished || p.fin || p.has(xgress.PayloadFlagEOF|xgress.PayloadFlagCircuitEnd)
	size, awaited := p.body.size(), p.sequence == in.next && in.drained()
	fits := !p.skipped && in.fits(size, awaited)
	if awaited {
		in.nextTooLarge = !fits
	}
	if !fits {
		in.droppedBelow = max(in.droppedBelow, p.sequence+1)
		in.dropped()
		p.body.recycle()
		return
	}
	in.buffered += size + heldCost
	in.store(p)
	in.kept(p.sequence, size, expected)
}

// fits reports whether there is memory for a payload of this size.
func (in *inbound) fits(size int, awaited bool) bool {
	cost := size + heldCost
	switch {
	case awaited: // nothing moves without it
		return size <= usualPayload || in.account.Fits(cost)
	case in.held()+cost > dropAbove:
		return size == 0 && in.held() <= dropAbove
	case in.held()+cost <= memory.Allowance:
		return true
	case in.peerFinished || size == 0: // 30 s after it has finished, a peer abandons what is unacknowledged
		return in.account.Fits(cost)
	case in.proven():
		return cost <= in.account.Spare(memory.Received, 1)
	}
	return cost <= in.account.Spare(memory.Received, unprovenShare)
}

func (in *inbound) store(p payload) {
	if p.sequence != in.next {
		if in.early == nil {
			in.early = map[int32]payload{}
		}
		in.early[p.sequence] = p
		return
	}
	for more := true; more; p, more = in.early[in.next] {
		delete(in.early, in.next)
		in.next++
		if in.interpret(&p) {
			in.ready.push(p.body)
		} else {
			in.buffered -= p.body.size() + heldCost
		}
	}
	if len(in.early) == 0 {
		in.early = nil // a map never shrinks
	}
}

// interpret takes the next payload in order, and reports whether it is a message for the reader.
func (in *inbound) interpret(p *payload) bool {
	in.peerHasEOF = in.peerHasEOF || p.knowsEOF
	switch {
	case in.end != nil, p.has(xgress.PayloadFlagCircuitStart | xgress.PayloadFlagWriteFailed):
	case p.has(xgress.PayloadFlagChunk):
		in.end = errChunked
	case p.has(xgress.PayloadFlagCircuitEnd) && in.peerHasEOF && !in.endMayBeEOF:
		in.end = errPeerBroke
	case p.has(xgress.PayloadFlagEOF | xgress.PayloadFlagCircuitEnd):
		in.end = io.EOF
	case p.fin:
		in.end = io.EOF
		return p.body != nil
	default:
		return p.body != nil || !p.announces
	}
	return false
}

// pop lends the first ready message to the reader.
func (in *inbound) pop() *buffer {
	message := in.ready.pop()
	in.lent += message.size() + heldCost
	in.buffered -= message.size() + heldCost
	return message
}

// returned records that the reader has passed on all that it was lent.
func (in *inbound) returned() {
	in.delivered += int64(in.lent)
	in.lent = 0
	in.relax()
}

// stop discards what is waiting, and all that is still to come.
func (in *inbound) stop(why error) {
	in.end = why
	for in.ready.len() > 0 {
		in.pop()
	}
	in.returned()
}

// discardEarly forgets the payloads behind a gap that will never be filled.
func (in *inbound) discardEarly() {
	for _, p := range in.early {
		in.buffered -= p.body.size() + heldCost
	}
	in.early = nil
}
