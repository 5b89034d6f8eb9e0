package pace

import (
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

const (
	// A sender is stopped when its circuit holds more than stopAbove, which lies between these two.
	minStopAbove = memory.Allowance / 2
	maxStopAbove = 1 << 20

	// A flow is slowed once this fraction of the pool for received data is lent out. Proven readers get more of it, so
	// that flows which never read cannot slow them.
	unprovenFraction, provenFraction = 0.5, 0.875

	// A flow whose last smallRun payloads were each under smallPayload is no bulk transfer, and is never slowed.
	smallPayload, smallRun = 4 << 10, 8

	// echoMargin is added to each round trip, in milliseconds, so that an SDK does not take AckDelay for a loss.
	echoMargin = 20
	// An SDK repeats an unacknowledged payload after 1.5 round trips, but at least every 10 s. stalledRTT, in
	// milliseconds, is a round trip that gets those 10 s.
	stalledRTT = 8000
	// Each acknowledgement can raise the SDK's estimate of the round trip 2.5-fold, or halve it. So rttSteps of them
	// cover the distance between 1 ms and stalledRTT. We answer each unwanted repeat with stepsPerRepeat of them.
	rttSteps, stepsPerRepeat = 13, 3
)

// speed is how fast we let the peer send.
type speed uint8

const (
	open     speed = iota // the sender's own window applies, which is up to 4 MiB
	lockstep              // we report a full buffer, so the sender waits for each payload's acknowledgement
	stopped               // we also withhold the acknowledgement of the latest payload
)

// xgressPacer steers the sender in the Go SDK's xgress package, which routers use too.
type xgressPacer struct {
	account       *memory.Account
	speed         speed
	smallInARow   int
	peerIsSidecar bool

	acks     []int32
	withheld []int32 // at most one
	ackNow   bool

	stamp      uint16 // of the latest payload
	stampAt    time.Time
	echoDue    bool
	wasted     bool // since the last acknowledgement, a payload came that we could not use
	overstated int  // how many acknowledgements have overstated the round trip
}

// New returns the Pacer for a circuit whose received data is charged to account.
func New(account *memory.Account) Pacer { return &xgressPacer{account: account} }

func (x *xgressPacer) Start(b Buffer) {
	if x.speed == open && !x.mayOpen(b) {
		x.speed, x.ackNow = lockstep, true
	}
}

func (x *xgressPacer) Received(p Payload, b Buffer) {
	x.stamp, x.stampAt, x.echoDue = p.Stamp, p.At, true
	switch {
	case p.Fate == InOrder, p.Fate == OutOfOrder:
		x.kept(p, b)
	case p.Fate == Dropped && b.Drained && !b.TooLarge: // the reader waits for the repeat
		x.speed, x.wasted, x.ackNow = lockstep, true, true
	case p.Fate == Dropped:
		x.speed, x.wasted, x.ackNow = stopped, true, true
	case len(x.withheld) > 0 && x.withheld[0] == p.Sequence:
		x.wasted, x.ackNow = true, true
	default:
		x.acks, x.ackNow = append(x.acks, p.Sequence), true
		x.peerIsSidecar = x.peerIsSidecar || p.Fate == Probe
	}
}

// kept acknowledges a new payload, unless that would bring more than the circuit should hold.
func (x *xgressPacer) kept(p Payload, b Buffer) {
	x.smallInARow = min(x.smallInARow+1, smallRun)
	if p.Size >= smallPayload {
		x.smallInARow = 0
	}
	x.releaseWithheld()
	mustStop := x.mustStop(b)
	switch {
	case mustStop:
		x.speed = stopped
	case x.speed == stopped || !x.mayOpen(b):
		x.speed = lockstep
	}
	if mustStop && p.Size > 0 {
		x.withheld = append(x.withheld, p.Sequence)
	} else {
		x.acks = append(x.acks, p.Sequence)
	}
	mayWait := p.Fate == InOrder && x.speed == open && p.Size < SmallMessage && len(x.acks) < AckEvery
	x.ackNow = x.ackNow || !mayWait
	x.Read(b)
}

// Read opens the window again only for a reader that has run dry, so that a slow one is not sent 4 MiB a second time.
func (x *xgressPacer) Read(b Buffer) {
	if x.speed == stopped && !x.mustStop(b) {
		x.speed, x.ackNow = lockstep, true
		x.releaseWithheld()
	}
	if x.speed == lockstep && b.Drained && x.mayOpen(b) {
		x.speed, x.ackNow = open, true
	}
}

func (x *xgressPacer) releaseWithheld() {
	x.acks, x.withheld = append(x.acks, x.withheld...), x.withheld[:0]
}

// mustStop reports whether the reader is further behind than its circuit may hold. A circuit may hold a quarter of what
// is free in the pool's first quarter, because the other three quarters must take what stopped senders still have in
// flight. A proven reader may hold up to 256 KiB even when that is used up, so that stalled flows cannot bring it to a crawl.
func (x *xgressPacer) mustStop(b Buffer) bool {
	if b.Held <= minStopAbove || b.Drained {
		return false
	}
	stopAbove := min(x.account.Spare(memory.Received, 0.25)/4, maxStopAbove)
	if b.Proven {
		stopAbove = max(stopAbove, min(x.account.Spare(memory.Received, provenFraction)/16, maxStopAbove/4))
	}
	return b.Held > stopAbove
}

// mayOpen reports whether the circuit may have an open window, and the pool could take what that brings if the reader stalls.
func (x *xgressPacer) mayOpen(b Buffer) bool {
	fraction := unprovenFraction
	if b.Proven {
		fraction = provenFraction
	}
	return x.smallInARow == smallRun || !b.Lockstep && x.account.Spare(memory.Received, fraction) > 0
}

func (x *xgressPacer) Due() (now, soon bool) { return x.ackNow, x.ackNow || len(x.acks) > 0 }

func (x *xgressPacer) Ack(now time.Time, b Buffer) (ack Ack, copies int) {
	ack = Ack{Sequences: x.acks, Buffered: Full}
	switch {
	case x.speed == open && b.Yielding && !b.Ended:
		ack.Buffered = Yield
	case x.speed == open, b.Ended: // a peer that has finished waits to hear that our buffer is empty
		ack.Buffered = uint32(b.Waiting)
	case x.speed == lockstep && x.peerIsSidecar:
		ack.Buffered = NearlyFull
	}
	ack.Echo, copies = x.echo(now, b)
	x.acks, x.ackNow, x.echoDue, x.wasted = x.acks[:0], false, false, false
	return ack, copies
}

// echo returns the clock to give back to the sender. A stopped sender repeats what is unacknowledged ten times a
// second, and its estimate of the round trip is our only way to slow that. So we overstate the round trip while the
// reader is stalled, and correct the estimate as soon as we want payloads again.
func (x *xgressPacer) echo(now time.Time, b Buffer) (clock uint16, copies int) {
	senderNow := x.stamp + uint16(now.Sub(x.stampAt).Milliseconds())
	wantRepeats := x.speed != stopped || b.Finished && b.Missing && x.account.Fits(MaxHeld)
	switch {
	case x.overstated > 0 && wantRepeats:
		copies, x.overstated = min(x.overstated*3/2, rttSteps), 0
		return senderNow - echoMargin, copies
	case x.wasted && !wantRepeats:
		if x.overstated < rttSteps {
			copies = stepsPerRepeat - 1
			x.overstated += stepsPerRepeat
		}
		return senderNow - stalledRTT, copies
	case x.echoDue && x.overstated == 0:
		return x.stamp - echoMargin, 0
	}
	return 0, 0 // no measurement
}
