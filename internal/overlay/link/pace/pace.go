// Package pace decides what a circuit's acknowledgements say, so that the peer sends no faster than our reader and the
// memory budget allow.
//
// OpenZiti's flow control has no window that a receiver could set. All that this package does rests instead on how the
// Go SDK's sender reacts to acknowledgements, so it is the part that a new SDK is likeliest to break. The link's
// sdk_test.go holds it to that sender, and docs/contributing/link.md describes the method.
package pace

import "time"

// Pacer steers the sender of one circuit. It does no I/O, and the circuit's lock guards it.
type Pacer interface {
	// Start is called once the circuit is open, before the peer has sent data.
	Start(Buffer)
	// Received is called for each payload, after the circuit has kept or discarded it.
	Received(Payload, Buffer)
	// Read is called when the reader has made room.
	Read(Buffer)
	// Due reports whether an acknowledgement must go at once, and whether one must go within AckDelay.
	Due() (now, soon bool)
	// Ack returns the acknowledgement to send, which is valid until the next call of any method. It must be followed by
	// this many copies without its sequences.
	Ack(now time.Time, buffer Buffer) (ack Ack, copies int)
}

// Buffer is the state of a circuit's receive buffer.
type Buffer struct {
	Waiting  int  // the bytes that the reader has not asked for yet
	Held     int  // Waiting, and the message that the reader is passing on
	Drained  bool // the reader has passed on all that has arrived in order
	Proven   bool // the reader has passed on so much that it is not only filling a socket
	Missing  bool // a payload was sent that we do not have
	TooLarge bool // the payload that the reader waits for does not fit in the budget
	Finished bool // the end of the stream has arrived, though payloads before it may be missing
	Ended    bool // the stream is complete or broken, so no further payload is of use
	Yielding bool // the circuit is to leave the router time for other flows
	Lockstep bool // it is to do so by taking one payload in each round trip
}

// Payload is what a Pacer needs to know of a payload.
type Payload struct {
	Sequence int32
	Size     int
	Stamp    uint16 // the sender's clock, in milliseconds
	At       time.Time
	Fate     Fate
}

// Fate is what the circuit did with a payload.
type Fate uint8

// The fates.
const (
	InOrder    Fate = iota // kept, with nothing missing before or after it
	OutOfOrder             // kept
	Repeated               // discarded, because we have it already
	Probe                  // an empty repeat of payload 0, which only a sidecar sends
	Dropped                // discarded for lack of memory, so the sender must repeat it
)

// Ack is an acknowledgement.
type Ack struct {
	Sequences []int32
	Buffered  uint32 // the size of the receiver's buffer
	Echo      uint16 // a payload's Stamp, from which its sender works out the round trip; or 0
}

const (
	// Full is a value of Ack.Buffered that makes a sender wait until all that it has sent is acknowledged.
	Full = 1 << 30
	// NearlyFull does the same to a sidecar, which then repeats a lost payload at once, and not after 10 s.
	NearlyFull = 3<<20 - 1
	// Yield asks a sidecar to keep a short queue. To any other sender it is a buffer that is all but empty.
	Yield = 1
	// MaxHeld is the most that a circuit holds, unless one message alone is larger. It leaves room for the 4 MiB that an
	// SDK may have in flight when it is stopped.
	MaxHeld = 6 << 20

	// SmallMessage is what a sidecar sends while its window holds one payload. So only smaller ones wait for AckDelay.
	SmallMessage = 12 << 10
	// AckDelay is how long an acknowledgement may wait for one of our payloads, to share a write with it.
	AckDelay = 5 * time.Millisecond
	// AckEvery is the number of payloads at which an acknowledgement stops waiting.
	AckEvery = 16
)
