package link

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/openziti/sdk-golang/edgexg"
	"github.com/openziti/sdk-golang/xgress"
	"github.com/openziti/sdk-golang/ziti/edge"
)

const (
	// pauseAbove is how much may wait for the reader before the peer is told to stop.
	pauseAbove = 1 << 20
	// dropAbove leaves room for the 4 MiB that an SDK may have in flight when it is told.
	dropAbove = 6 << 20
	// full, given as our buffer's size, stops a sender whatever its own limit is.
	full = 1 << 30
	// heldCost is the memory that a payload takes beside its data.
	heldCost = 256
)

var (
	errPeerBroke = errors.New("the far side broke off")
	errChunked   = errors.New("the far side splits its messages (a router's mtu option), which is not supported")
)

// inbound puts a circuit's payloads in order and decides what to acknowledge.
//
// A sender stops only while it has something unacknowledged, and resends all of that ten times a second. So a full
// buffer drops nothing: it keeps what comes and withholds the acknowledgement of the latest payload alone.
type inbound struct {
	// endMayBeEOF is set while the peer may not know that we understand EOF, and would send an end of circuit instead.
	endMayBeEOF bool
	peerHasEOF  bool

	next     int32 // the sequence that the stream is waiting for
	highest  int32 // one past the highest seen
	early    map[int32]*xgress.Payload
	ready    [][]byte
	buffered int
	end      error // what follows ready: io.EOF, a failure, or nil while more may come

	paused   bool
	withheld []int32 // at most one
	acks     []int32
	ackDue   bool
	echo     uint16 // the sender's clock, from which it works out the round trip
}

func (in *inbound) accept(p *xgress.Payload) {
	in.ackDue, in.echo = true, p.RTT
	if p.Sequence < in.next || in.early[p.Sequence] != nil {
		if len(in.withheld) == 0 || in.withheld[0] != p.Sequence {
			in.acks = append(in.acks, p.Sequence)
		}
		return
	}
	in.highest = max(in.highest, p.Sequence+1)
	starving := p.Sequence == in.next && len(in.ready) == 0
	if in.buffered > dropAbove && !starving {
		return
	}
	in.buffered += len(p.Data) + heldCost
	in.paused = in.paused || in.buffered > pauseAbove
	in.release()
	if in.paused && len(p.Data) > 0 {
		in.withheld = append(in.withheld, p.Sequence)
	} else {
		in.acks = append(in.acks, p.Sequence)
	}

	if p.Sequence != in.next {
		if in.early == nil {
			in.early = map[int32]*xgress.Payload{}
		}
		in.early[p.Sequence] = p
		return
	}
	for ; p != nil; p = in.early[in.next] {
		delete(in.early, in.next)
		in.next++
		if in.interpret(p) {
			in.ready = append(in.ready, p.Data)
		} else {
			in.free(p.Data)
		}
	}
}

// interpret takes the next payload in order, and reports whether it is a message for the reader.
func (in *inbound) interpret(p *xgress.Payload) bool {
	capabilities, announces := p.Headers[xgress.HeaderKeyCapabilities]
	if len(capabilities) >= 4 && binary.BigEndian.Uint32(capabilities)&xgress.CapabilityEOFMask != 0 {
		in.peerHasEOF = true
	}
	flags := p.Headers[edgexg.PayloadFlagsHeader]
	switch {
	case in.end != nil, p.IsCircuitStartFlagSet(), p.IsFlagWriteFailedSet():
	case p.Flags&uint32(xgress.PayloadFlagChunk) != 0:
		in.end = errChunked
	case p.IsCircuitEndFlagSet() && in.peerHasEOF && !in.endMayBeEOF:
		in.end = errPeerBroke
	case p.IsFlagEOFSet(), p.IsCircuitEndFlagSet():
		in.end = io.EOF
	case len(flags) > 0 && uint32(flags[0])&edge.FIN != 0:
		in.end = io.EOF
		return len(p.Data) > 0
	default:
		return len(p.Data) > 0 || !announces
	}
	return false
}

// pop removes the first ready message.
func (in *inbound) pop() []byte {
	data := in.ready[0]
	in.ready[0] = nil
	in.ready = in.ready[1:]
	in.free(data)
	return data
}

func (in *inbound) free(data []byte) {
	in.buffered -= len(data) + heldCost
	if in.paused && in.buffered <= pauseAbove/2 {
		in.paused, in.ackDue = false, true
		in.release()
	}
}

func (in *inbound) release() {
	in.acks = append(in.acks, in.withheld...)
	in.withheld = in.withheld[:0]
}

// stop discards what is waiting, and all that is still to come.
func (in *inbound) stop(why error) {
	in.end = why
	for len(in.ready) > 0 {
		in.pop()
	}
}

// missing reports whether the stream waits for a payload that was sent and did not arrive.
func (in *inbound) missing() bool { return in.end == nil && in.highest > in.next }

// ack fills in the acknowledgement that is due.
func (in *inbound) ack(ack *xgress.Acknowledgement) {
	ack.Sequence, ack.RTT, ack.RecvBufferSize = in.acks, in.echo, uint32(in.buffered)
	if in.paused {
		ack.RecvBufferSize = full
	}
	in.acks, in.echo, in.ackDue = nil, 0, false
}

func capabilities() map[uint8][]byte {
	return map[uint8][]byte{xgress.HeaderKeyCapabilities: binary.BigEndian.AppendUint32(nil, xgress.CapabilityEOFMask)}
}
