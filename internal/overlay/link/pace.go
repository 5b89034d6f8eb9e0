package link

import (
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

const (
	// full, given as our buffer's size, makes a sender wait until all that it sent is acknowledged.
	full = 1 << 30
	// A sender is stopped when a circuit holds more than its share of the budget, which lies between these two.
	minStopAbove = memory.Allowance / 2
	maxStopAbove = 1 << 20

	// provenAfter is how much a reader must take to show that it reads, and is not only filling its socket.
	provenAfter = 512 << 10
	// provenShare is how much of the pool may be lent out before even such a reader is slowed.
	provenShare = 0.875
	// unprovenShare is how much of a pool other flows may fill with what is in flight when they stall.
	unprovenShare = 0.75
	// A flow whose last smallRun payloads were each under smallPayload is not a bulk transfer.
	smallPayload = 4 << 10
	smallRun     = 8

	// An acknowledgement waits at most ackDelay for a payload to go with, or until it covers ackEvery payloads.
	// echoMargin, in milliseconds, is added to the round trip, so that an SDK does not take the wait for a loss.
	ackDelay   = 5 * time.Millisecond
	ackEvery   = 16
	echoMargin = 20

	// An SDK repeats an unacknowledged payload after 1.5 round trips, but at least every 10 s. stalledRTT, in
	// milliseconds, is a round trip that gets those 10 s.
	stalledRTT = 8000
	// Each acknowledgement can raise the SDK's estimate of the round trip 2.5-fold, or halve it. rttSteps of them
	// cover the distance between 1 ms and stalledRTT, and we go up by stepsPerRepeat for each repeat.
	rttSteps       = 13
	stepsPerRepeat = 3
)

// pace is how fast we let the peer send. The protocol has no window that a receiver could set, only these three.
type pace uint8

const (
	open     pace = iota // the sender's own window applies, which is up to 4 MiB
	lockstep             // we report a full buffer, so the sender waits for each payload's acknowledgement
	stopped              // we also withhold the acknowledgement of the latest payload
)

// pacer is the part of inbound that decides what the acknowledgements say.
type pacer struct {
	pace      pace
	delivered int64 // the cost of all that the reader has passed on
	small     int   // how many payloads in a row were small
	// peerProbes is set for a peer that is a sidecar. Older ones send nothing at all while we report a full buffer.
	peerProbes bool

	withheld []int32 // at most one
	acks     []int32
	ackDue   bool // the acknowledgement must not wait

	stamp   uint16 // the sender's clock in its latest payload, from which it works out the round trip
	stampAt time.Time
	echoDue bool
	wasted  bool // since the last acknowledgement, a payload came that we could not use
	slowed  int  // how many acknowledgements have overstated the round trip
}

// heard takes note of any payload.
func (in *inbound) heard(p *payload, now time.Time) {
	in.stamp, in.stampAt, in.echoDue = p.stamp, now, true
}

// repeated answers a payload that we already have.
func (in *inbound) repeated(p *payload) {
	in.ackDue = true
	if len(in.withheld) > 0 && in.withheld[0] == p.sequence {
		in.wasted = true
		return
	}
	in.acks = append(in.acks, p.sequence)
	if p.sequence == 0 && p.body == nil && !p.announces && !p.has(xgress.PayloadFlagCircuitStart) {
		in.peerProbes = true
	}
}

// dropped slows the sender of a payload for which there was no memory.
func (in *inbound) dropped() {
	in.wasted, in.ackDue, in.pace = true, true, stopped
	if in.drained() && !in.nextTooLarge {
		in.pace = lockstep
	}
}

// kept acknowledges a new payload, unless that would bring more than the circuit should hold. The acknowledgement may
// wait for company if the payload came as expected and its sender is not waiting.
func (in *inbound) kept(sequence int32, size int, expected bool) {
	in.small = min(in.small+1, smallRun)
	if size >= smallPayload {
		in.small = 0
	}
	in.release()
	over := in.overShare()
	switch {
	case over:
		in.pace = stopped
	case in.pace == stopped || !in.mayOpen():
		in.pace = lockstep
	}
	if over && size > 0 {
		in.withheld = append(in.withheld, sequence)
	} else {
		in.acks = append(in.acks, sequence)
	}
	mayWait := expected && in.pace == open && !in.peerFinished && size < smallMessage && len(in.acks) < ackEvery
	in.ackDue = in.ackDue || !mayWait
	in.relax()
}

// relax lets the sender go faster if the reader has made room. Only a reader that runs dry gets the open window back,
// so a slow one never has 4 MiB thrown at it twice.
func (in *inbound) relax() {
	if in.pace == stopped && !in.overShare() {
		in.pace, in.ackDue = lockstep, true
		in.release()
	}
	if in.pace == lockstep && in.drained() && in.mayOpen() {
		in.pace, in.ackDue = open, true
	}
}

// paceFromStart tells the peer before its first payload if there is no memory for an open window.
func (in *inbound) paceFromStart() {
	if in.pace == open && !in.mayOpen() {
		in.pace, in.ackDue = lockstep, true
	}
}

func (in *inbound) release() {
	in.acks = append(in.acks, in.withheld...)
	in.withheld = in.withheld[:0]
}

// overShare reports whether the reader is behind by more than the circuit should hold. Shares come out of the first
// quarter of the pool, apart from a small one for a proven reader. The rest is for what is still in flight when a
// sender is stopped.
func (in *inbound) overShare() bool {
	if in.held() <= minStopAbove || in.drained() {
		return false
	}
	share := min(in.account.Spare(memory.Received, 0.25)/4, maxStopAbove)
	if in.proven() {
		share = max(share, min(in.account.Spare(memory.Received, provenShare)/16, maxStopAbove/4))
	}
	return in.held() > share
}

func (in *inbound) proven() bool { return in.delivered > provenAfter }

// mayOpen reports whether the pool could take what an open window brings if the reader stalls. Its second half is
// kept for readers that have shown that they read.
func (in *inbound) mayOpen() bool {
	share := 0.5
	if in.proven() {
		share = provenShare
	}
	return in.small == smallRun || in.account.Spare(memory.Received, share) > 0
}

// ack returns the acknowledgement to send, which is valid until the next payload, and how many copies without its
// sequences should follow it.
func (in *inbound) ack(now time.Time) (ack acknowledgement, copies int) {
	ack = acknowledgement{sequences: in.acks, buffered: in.reportedSize()}
	ack.echo, copies = in.echo(now)
	in.acks, in.ackDue, in.echoDue, in.wasted = in.acks[:0], false, false, false
	return ack, copies
}

func (in *inbound) reportedSize() uint32 {
	switch {
	case in.pace == open, in.end != nil: // a peer that has finished waits to hear that the buffer is empty
		return uint32(in.buffered)
	case in.pace == lockstep && in.peerProbes:
		return peerRoom - 1
	}
	return full
}

// echo returns the clock to give back to the sender. A stopped sender repeats what is unacknowledged ten times a
// second, and its estimate of the round trip is our only way to slow that. So we overstate the round trip while the
// reader is stalled, and correct the estimate as soon as we want payloads again.
func (in *inbound) echo(now time.Time) (clock uint16, copies int) {
	senderNow := in.stamp + uint16(now.Sub(in.stampAt).Milliseconds())
	wantRepeats := in.pace != stopped || in.peerFinished && in.missing() && in.account.Fits(dropAbove)
	switch {
	case in.slowed > 0 && wantRepeats:
		copies, in.slowed = min(in.slowed*3/2, rttSteps), 0
		return senderNow - echoMargin, copies
	case in.wasted && !wantRepeats:
		if in.slowed < rttSteps {
			copies = stepsPerRepeat - 1
			in.slowed += stepsPerRepeat
		}
		return senderNow - stalledRTT, copies
	case in.echoDue && in.slowed == 0:
		return in.stamp - echoMargin, 0
	}
	return 0, 0 // no measurement
}
