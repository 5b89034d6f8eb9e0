package link

import "time"

const (
	minWindow   = 128 << 10
	startWindow = 256 << 10
	maxWindow   = 7 << 20
	// queueSlack is how much a round trip may exceed twice the path's own before the excess counts as our queue. It
	// covers a delayed acknowledgement and a busy machine.
	queueSlack = 20 * time.Millisecond
	// After longerPathAfter round trips with the smallest window, a delay cannot be our own queue, so the path has changed.
	longerPathAfter = 32
)

// window is how much a circuit may have unacknowledged. It grows while it is in use and the round trip stays near the
// path's own. It shrinks when the round trip shows a queue, in which other flows would wait, and at a loss, because a
// router drops what its queues cannot hold.
type window struct {
	size      int
	rtt       time.Duration // smoothed
	pathRTT   time.Duration // the shortest seen, which is the path with no queue; 0 until the first
	atMinimum int           // how many round trips in a row were measured with the smallest window
	shrunkAt  time.Time     // at the latest loss
	yielding  bool          // to small flows, so no queueSlack is allowed above yieldWindow
}

func (w *window) measured(rtt time.Duration) {
	w.rtt += (rtt - w.rtt) / 4
	w.atMinimum++
	if w.size > minWindow {
		w.atMinimum = 0
	}
	if w.pathRTT == 0 || rtt < w.pathRTT || w.atMinimum == longerPathAfter {
		w.pathRTT, w.atMinimum = max(rtt, time.Microsecond), 0
	}
}

// acknowledged applies the arrival of a payload of this cost, which took rtt. inFlight includes it.
func (w *window) acknowledged(cost, inFlight int, rtt time.Duration) {
	switch {
	case rtt > 2*w.pathRTT+queueSlack, rtt > 2*w.pathRTT && w.yielding && w.size > yieldWindow: // we have built a queue
		w.size -= cost / 2
	case inFlight < w.size/4: // the sender does not use the window that it has
	case w.shrunkAt.IsZero(): // no loss yet, so it doubles in each round trip
		w.size += cost
	default:
		w.size += cost / 8
	}
	w.size = min(max(w.size, minWindow), maxWindow)
}

// lost applies the loss of a payload. One loss or many in a round trip are one sign of congestion.
func (w *window) lost(sentAt, now time.Time) {
	if sentAt.After(w.shrunkAt) {
		w.size, w.shrunkAt = max(w.size*2/3, minWindow), now
	}
}
