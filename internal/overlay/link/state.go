package link

import (
	"errors"
	"io"
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link/pace"
)

// announceTime is how long a dialer may take to act on our announcement that we know EOF.
const announceTime = time.Second

var errPeerClosed = errors.New("the far side closed before it took all that was sent")

// stage is how far a circuit is on its way out of the router.
type stage uint8

const (
	routed  stage = iota // the router carries it
	leaving              // we have yet to tell the router to remove it
	gone                 // we have told the router, or it removed the circuit by itself
)

// start sends what precedes the first message. Either part may be nil.
func (c *Circuit) start(first *payload, streamHeader []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.pacer.Start(c.in.state())
	if first != nil {
		c.out.push(segment{payload: *first})
	}
	if streamHeader != nil {
		c.out.push(segment{payload: payload{body: bufferOf(streamHeader)}})
	}
	c.update()
}

// receivePayload is called by the link's reader.
func (c *Circuit) receivePayload(p payload) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isOurOwn := p.has(xgress.PayloadFlagOriginator) == (c.role == xgress.Terminator)
	if c.stage != routed || isOurOwn {
		return
	}
	defer c.update()
	c.timer.silent = 0
	if p.has(xgress.PayloadFlagCircuitEnd) {
		if !p.has(xgress.PayloadFlagRetransmit) && c.finSent && c.in.end != nil && c.out.hasUnackedData() {
			// A busy router has dropped an acknowledgement. The peer keeps the circuit until we acknowledge its end, so
			// we leave that to the end's next copy, and meanwhile ask what has arrived.
			c.out.probe()
			return
		}
		c.peerEnded = true
		c.writable.Broadcast()
		c.in.endMayBeEOF = c.role == xgress.Terminator && (c.firstAckAt.IsZero() || time.Since(c.firstAckAt) < announceTime)
	}
	wasOpen, next, now := c.in.end == nil, c.in.next, time.Now()
	c.noteData(p.body.size(), now)
	c.in.yield.received(p.body.size(), c.yields(now), c.out.window.pathRTT, now)
	c.in.accept(p, now)
	if c.in.next != next {
		c.timer.atGap = 0
	}
	if p.has(xgress.PayloadFlagWriteFailed) {
		c.stopWriting(errPeerClosed)
	}
	if wasOpen && c.in.end != nil && !errors.Is(c.in.end, io.EOF) {
		c.shutDown(leaving, c.in.end)
		c.reportLoss(c.in.end)
	}
	c.readable.Broadcast()
}

// receiveAck is called by the link's reader.
func (c *Circuit) receiveAck(ack pace.Ack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.timer.silent = 0
	c.out.window.yielding = c.yields(now) || ack.Buffered == pace.Yield
	if c.out.acknowledge(ack, now) {
		c.timer.progress = true
		if c.firstAckAt.IsZero() {
			c.firstAckAt = now
		}
	}
	c.writable.Broadcast()
	c.update()
}

// flushAck sends an acknowledgement that has waited in vain for a payload to go with.
func (c *Circuit) flushAck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ackDelayed = false
	if _, due := c.in.pacer.Due(); due {
		c.askForTurn()
	}
}

// unrouted takes the news that the circuit no longer exists. What had arrived in order can still be read.
func (c *Circuit) unrouted(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shutDown(gone, why)
}

// takeTurn is called by the link's writer. It appends the circuit's acknowledgement, and one payload at most.
func (c *Circuit) takeTurn(out []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasTurn = false
	if c.stage == gone {
		return out
	}
	now := time.Now()
	if _, due := c.in.pacer.Due(); due {
		ack, copies := c.in.pacer.Ack(now, c.in.state())
		for range 1 + copies {
			out, ack.Sequences = c.appendAck(out, ack), nil
		}
	}
	if p, ok := c.out.pop(now); ok {
		p.stamp = uint16(now.UnixMilli())
		out = c.appendPayload(out, &p)
		c.noteData(p.body.size(), now)
	}
	if c.stage == leaving && !c.out.pending() {
		out = appendMessage(out, newCircuitClose(c.circuitID))
		c.shutDown(gone, c.writeErr)
	}
	c.update()
	return out
}

// The methods below expect the caller to hold c.mu.

// update follows every change of state. It charges the account, resumes the reader, asks the link to send what is due,
// and starts the timer.
func (c *Circuit) update() {
	c.account.Hold(memory.Received, c.in.held())
	c.account.Hold(memory.Sent, c.out.inFlight)
	if c.stage == gone && c.in.held() == 0 {
		c.account.Close()
	}
	if c.resume != nil && (c.in.ready.len() > 0 || c.in.end != nil) {
		go c.resume()
		c.resume = nil
	}
	ackNow, ackSoon := c.in.pacer.Due()
	if ackNow || c.out.pending() || c.stage == leaving {
		c.askForTurn()
	}
	if ackSoon && !c.hasTurn && !c.ackDelayed && c.stage == routed {
		c.ackDelayed = true
		c.link.delayAck(c)
	}
	c.startTimer()
}

func (c *Circuit) askForTurn() {
	if !c.hasTurn && c.stage != gone {
		c.hasTurn = true
		c.link.schedule(c)
	}
}

// stopWriting makes every Write fail from here on.
func (c *Circuit) stopWriting(why error) {
	if c.writeErr != nil {
		return
	}
	c.writeErr = why
	close(c.done)
	c.writable.Broadcast()
	if c.out.hasUnackedData() {
		c.reportLoss(why)
	}
}

func (c *Circuit) reportLoss(why error) {
	if c.lost == nil {
		c.lost = why
		if c.onLoss != nil {
			c.onLoss(why)
		}
	}
}

// shutDown stops both directions, and moves the circuit to a later stage.
func (c *Circuit) shutDown(to stage, why error) {
	c.stage = max(c.stage, to)
	c.stopWriting(why)
	if c.in.end == nil {
		c.in.end = why
		c.reportLoss(why)
	}
	c.in.discardEarly()
	c.readable.Broadcast()
	// Nobody waits from here on, and a running timer would keep the circuit in memory.
	c.readDeadline.set(time.Time{}, nil)
	c.writeDeadline.set(time.Time{}, nil)
	if c.timer.Timer != nil {
		c.timer.Stop()
	}
	if c.stage == gone {
		c.out = outbound{account: c.account}
		c.link.forget(c)
	}
	c.update()
}
