package link

import (
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link/pace"
)

// On a fast line a bulk transfer keeps the router busy, which then answers all of its links late. So while the pod's
// small flows are in use, a bulk transfer yields: it keeps so little in flight that the router has moments to spare.

const (
	// yieldFor is how long that lasts after a small message. It outlasts the pause between two of a model's tokens.
	yieldFor = 250 * time.Millisecond
	// yieldWindow is the least window that a sender yields to.
	yieldWindow = 192 << 10
	// A receiver asks its sender to yield, but only a sidecar understands that. Other senders are held back by lockstep:
	// one payload in each round trip. That is used if it still brings yieldRate bytes a second, which is 400 Mbit/s.
	yieldRate = 50e6
	// Lockstep is given up once it is yieldTrial round trips behind that rate, as with a sidecar, whose payloads then
	// become small. The next try waits for yieldRetry, because each end of lockstep lets a whole window come at once.
	yieldTrial, yieldRetry = 8, 5 * time.Second
)

// noteSmall follows each payload that the circuit has sent or received. An empty one is only a probe. The caller holds c.mu.
func (c *Circuit) noteSmall(size int, now time.Time) {
	if size > 0 && size < pace.SmallMessage && !c.meter.bulk && !c.link.smallFlows.NotedSince(now.Add(-yieldFor/8)) { // Note allocates
		c.link.smallFlows.Note()
	}
}

// yields reports whether the circuit is a bulk transfer beside small flows. The caller holds c.mu.
func (c *Circuit) yields(now time.Time) bool {
	return c.meter.bulk && c.link.smallFlows.NotedSince(now.Add(-yieldFor))
}

// receiverYield decides how a receiver yields.
type receiverYield struct {
	wanted   bool // there are small flows to yield to
	lockstep bool
	behind   int // how many bytes lockstep is short of yieldRate
	retryAt  time.Time
}

// received follows each payload.
func (y *receiverYield) received(size int, wanted bool, pathRTT time.Duration, now time.Time) {
	y.wanted = wanted
	need := int(yieldRate * pathRTT.Seconds()) // in each round trip
	if !y.lockstep || !wanted {
		y.lockstep, y.behind = wanted && pathRTT > 0 && size >= need && now.After(y.retryAt), 0
		return
	}
	if y.behind = max(y.behind+need-size, 0); y.behind > yieldTrial*need {
		y.lockstep, y.retryAt = false, now.Add(yieldRetry)
	}
}
