//go:build linux

package soak

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"
)

// order says when one end of a stream sends, and how it finishes.
type order string

const (
	// atOnce sends while it reads, and half-closes.
	atOnce order = "at once"
	// afterEOF sends once the other end has half-closed.
	afterEOF order = "after EOF"
	// afterAll sends once it has every byte, with no EOF to wait for.
	afterAll order = "after the last byte"
	// keepingOpen sends at once, and closes only after the other end has.
	keepingOpen order = "keeping open"
)

// payload is the bytes of one direction, and the pace of its two ends.
type payload struct {
	key  [32]byte
	size int
	// The writer rests for gap after each piece. The reader rests for lag after each read, and first for stall.
	piece           int
	gap, lag, stall time.Duration
}

// bytes gives the same content to the writer, and to the reader who checks it.
func (p payload) bytes() io.Reader { return io.LimitReader(rand.NewChaCha8(p.key), int64(p.size)) }

func (p payload) String() string {
	return fmt.Sprintf("%d bytes in pieces of %d (gap %s, lag %s, stall %s)", p.size, p.piece, p.gap, p.lag, p.stall)
}

// plan is a stream. Both of its ends work it out from the seed and the stream's number.
type plan struct {
	service         target
	client, backend order
	up, down        payload
}

// newPlan makes most streams small and quick, and a few large, slow or as long as longest.
func newPlan(seed, number uint64, longest time.Duration) plan {
	random := rand.New(rand.NewPCG(seed, number))
	orders := [][2]order{{atOnce, atOnce}, {atOnce, afterEOF}, {afterEOF, atOnce}, {keepingOpen, afterAll}}[random.IntN(4)]
	p := plan{client: orders[0], backend: orders[1], up: newPayload(random), down: newPayload(random)}
	p.service = steady()[random.IntN(len(steady()))]
	if random.IntN(8) == 0 {
		p.service = churned()[random.IntN(len(churned()))]
	}
	unusual := []*payload{&p.up, &p.down}[random.IntN(2)]
	switch roll := random.IntN(200); {
	case roll < 2: // large
		unusual.size, unusual.piece = logUniform(random, 1<<20, 8<<20), bufferSize
	case roll < 3: // more than the buffers on the way hold, for a reader that pauses
		unusual.size, unusual.piece, unusual.stall = 6<<20, bufferSize, logUniform(random, time.Second, min(longest, 15*time.Second))
	case roll < 9: // a slow reader
		unusual.size, unusual.piece, unusual.lag = logUniform(random, 64<<10, 1<<20), bufferSize, 20*time.Millisecond
	case roll < 15: // small events at a steady pace
		unusual.piece, unusual.gap = 100, 100*time.Millisecond
		unusual.size = unusual.piece * int(logUniform(random, time.Second, longest)/unusual.gap)
	}
	return p
}

func newPayload(random *rand.Rand) payload {
	p := payload{size: logUniform(random, 1, 256<<10)}
	p.piece = logUniform(random, min(1+p.size/32, bufferSize), bufferSize)
	binary.BigEndian.PutUint64(p.key[:], random.Uint64())
	return p
}

// logUniform picks a value between two bounds, with every order of magnitude as likely as another.
func logUniform[T int | time.Duration](random *rand.Rand, low, high T) T {
	return T(float64(low) * math.Pow(float64(high)/float64(low), random.Float64()))
}
