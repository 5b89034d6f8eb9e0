package link

import (
	"errors"
	"io"
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link/pace"
)

const (
	// usualPayload is the largest that a router or a tunneler sends. An application's own SDK may send any size.
	usualPayload = 65 << 10
	// payloadOverhead is the memory that a payload takes beside its data.
	payloadOverhead = 256
	// provenAfter is how much a reader must take to prove that it reads, and is not only filling a socket's buffers.
	provenAfter = 512 << 10
)

var (
	errPeerBroke = errors.New("the far side broke off")
	errChunked   = errors.New("the far side splits its messages (a router's mtu option), which is not supported")
)

// borrowable is how much more of a pool a flow may hold, given the bytes that its reader has taken. The last quarter
// is kept for proven readers, so that flows which never read cannot starve them.
func borrowable(account *memory.Account, pool memory.Pool, taken int64) int {
	if taken > provenAfter {
		return account.Spare(pool, 1)
	}
	return account.Spare(pool, 0.75)
}

// inbound puts a circuit's payloads in order and keeps them for the reader. A payload for which there is no memory is
// dropped without an acknowledgement, so its sender keeps it and sends it again.
type inbound struct {
	account *memory.Account
	pacer   pace.Pacer
	yield   receiverYield

	peerKnowsEOF bool
	endMayBeEOF  bool // the peer may not have heard yet that we know EOF, and would send an end of circuit instead
	peerFinished bool // the end of the stream has arrived, perhaps ahead of other payloads
	nextTooLarge bool // the payload that the reader waits for does not fit in the budget

	next         int32             // the sequence that the stream is waiting for
	highest      int32             // one past the highest seen
	droppedBelow int32             // one past the highest dropped
	early        map[int32]payload // those that came after a gap
	ready        queue[*buffer]    // messages in order, for the reader
	end          error             // what follows ready: io.EOF, a failure, or nil while more may come

	// Bytes, with payloadOverhead for each payload.
	buffered int   // in early and ready
	inUse    int   // popped, and still being passed on by the reader
	passedOn int64 // in all
}

func (in *inbound) held() int { return in.buffered + in.inUse }

// drained reports whether the reader has passed on all that has arrived in order.
func (in *inbound) drained() bool { return in.ready.len() == 0 && in.inUse == 0 }

// missing reports whether a payload was sent that we do not have.
func (in *inbound) missing() bool { return in.end == nil && in.highest > in.next }

// waitsAtGap reports whether only a missing payload holds up the reader.
func (in *inbound) waitsAtGap() bool { return in.missing() && in.drained() }

func (in *inbound) state() pace.Buffer {
	return pace.Buffer{
		Waiting: in.buffered, Held: in.held(), Drained: in.drained(), Proven: in.passedOn > provenAfter,
		Missing: in.missing(), TooLarge: in.nextTooLarge, Finished: in.peerFinished, Ended: in.end != nil,
		Yielding: in.yield.wanted, Lockstep: in.yield.lockstep,
	}
}

// accept takes a payload, and owns its buffer from then on.
func (in *inbound) accept(p payload, now time.Time) {
	size := p.body.size()
	fate := in.admit(&p)
	if fate == pace.InOrder || fate == pace.OutOfOrder {
		in.store(p)
	} else {
		p.body.recycle()
	}
	in.pacer.Received(pace.Payload{Sequence: p.sequence, Size: size, Stamp: p.stamp, At: now, Fate: fate}, in.state())
}

// admit decides whether a payload is kept.
func (in *inbound) admit(p *payload) pace.Fate {
	if _, isEarly := in.early[p.sequence]; isEarly || p.sequence < in.next {
		if p.sequence == 0 && p.body == nil && !p.announces && !p.has(xgress.PayloadFlagCircuitStart) {
			return pace.Probe
		}
		return pace.Repeated
	}
	inOrder, awaited := p.sequence == in.next && in.highest == in.next, p.sequence == in.next && in.drained()
	in.highest = max(in.highest, p.sequence+1)
	in.peerFinished = in.peerFinished || p.fin || p.has(xgress.PayloadFlagEOF|xgress.PayloadFlagCircuitEnd)
	fits := !p.skipped && in.fits(p.body.size(), awaited)
	if awaited {
		in.nextTooLarge = !fits
	}
	switch {
	case !fits:
		in.droppedBelow = max(in.droppedBelow, p.sequence+1)
		return pace.Dropped
	case inOrder:
		return pace.InOrder
	}
	return pace.OutOfOrder
}

// fits reports whether there is memory for a payload of this size.
func (in *inbound) fits(size int, awaited bool) bool {
	cost := size + payloadOverhead
	switch {
	case awaited: // the reader waits for it, so dropping it would free no memory later
		return size <= usualPayload || in.account.Fits(cost)
	case in.held()+cost > pace.MaxHeld:
		return size == 0 && in.held() <= pace.MaxHeld
	case in.held()+cost <= memory.Allowance:
		return true
	case in.peerFinished || size == 0: // an SDK abandons what is unacknowledged 30 s after it has finished
		return in.account.Fits(cost)
	}
	return cost <= borrowable(in.account, memory.Received, in.passedOn)
}

// store keeps a payload, and moves all that is then in order to ready.
func (in *inbound) store(p payload) {
	in.buffered += p.body.size() + payloadOverhead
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
			in.buffered -= p.body.size() + payloadOverhead
		}
	}
	if len(in.early) == 0 {
		in.early = nil // a map never shrinks
	}
}

// interpret acts on the flags of the next payload in order, and reports whether it is a message for the reader.
func (in *inbound) interpret(p *payload) bool {
	in.peerKnowsEOF = in.peerKnowsEOF || p.knowsEOF
	switch {
	case in.end != nil, p.has(xgress.PayloadFlagCircuitStart | xgress.PayloadFlagWriteFailed):
	case p.has(xgress.PayloadFlagChunk):
		in.end = errChunked
	case p.has(xgress.PayloadFlagCircuitEnd) && in.peerKnowsEOF && !in.endMayBeEOF:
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

// pop gives the reader the first ready message, which counts as held until release.
func (in *inbound) pop() *buffer {
	message := in.ready.pop()
	in.inUse += message.size() + payloadOverhead
	in.buffered -= message.size() + payloadOverhead
	return message
}

// release records that the reader has passed on all that it popped.
func (in *inbound) release() {
	in.passedOn += int64(in.inUse)
	in.inUse = 0
	in.pacer.Read(in.state())
}

// stop discards what is waiting, and all that is still to come.
func (in *inbound) stop(why error) {
	in.end = why
	for in.ready.len() > 0 {
		in.pop()
	}
	in.release()
}

// discardEarly forgets the payloads behind a gap that will never be filled.
func (in *inbound) discardEarly() {
	for _, p := range in.early {
		in.buffered -= p.body.size() + payloadOverhead
	}
	in.early = nil
}
