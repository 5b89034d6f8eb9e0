// Package link is one connection to an edge router, and the circuits that it carries.
//
// It speaks the SDK's protocol, which docs/contributing/link.md describes, but keeps the state of a circuit itself: the SDK's
// connection reports a broken stream as a finished one, drops what a slow reader has not yet taken, and loses
// half-close, and none of that can be changed from outside.
package link

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/openziti/channel/v4"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// ErrLost is in the chain of every error that comes of the link's end or of its silence.
var ErrLost = errors.New("connection to the router lost")

// Link owns its connection and four goroutines: one reads, one writes, one watches for silence and one measures the
// round trip. The reader never waits for a circuit, so no flow can delay another.
type Link struct {
	conn         net.Conn
	changed      func()
	crowded      *retry.Broadcast
	smallFlows   *retry.Demand
	anyBusy      func() bool
	rtt          atomic.Int64
	budget       *memory.Budget
	capabilities Capabilities
	tooOld       atomic.Bool

	received atomic.Uint64 // counts the router's messages, so that the watcher can tell silence
	work     retry.Nudge   // wakes the writer
	wrote    retry.Nudge   // wakes the watcher
	measured retry.Nudge   // tells the watcher that the router has answered a ping
	done     chan struct{}
	// A Recheck is due while fewer have been answered than were asked for.
	rechecksAsked, rechecksAnswered atomic.Int32

	// mu guards the rest, and each Binding's err. A circuit may take it while holding its own lock, never the other way round.
	mu          sync.Mutex
	err         error
	retired     bool
	busyUntil   time.Time
	busyWith    string        // the service of the latest bulk transfer
	stall       chan struct{} // closed while the router is not answering
	sequence    int32         // of our latest message
	lastID      uint32
	outbox      []*channel.Message // the link's own messages, which go before any circuit's
	turns       []*Circuit         // those with something to send, in order
	delayedAcks []*Circuit
	replies     map[int32]chan *channel.Message
	circuits    map[uint32]*Circuit
	byService   map[string]int // counts the circuits
	bindings    map[uint32]*Binding
}

// newLink returns a link on conn that has not yet said hello.
func newLink(conn net.Conn, config Config) *Link {
	return &Link{
		conn: conn, changed: config.Changed, crowded: cmp.Or(config.Crowded, new(retry.Broadcast)), anyBusy: config.AnyBusy, budget: config.Budget,
		work: retry.NewNudge(), wrote: retry.NewNudge(), measured: retry.NewNudge(), done: make(chan struct{}), stall: make(chan struct{}),
		replies: map[int32]chan *channel.Message{}, circuits: map[uint32]*Circuit{}, bindings: map[uint32]*Binding{},
		byService: map[string]int{}, smallFlows: cmp.Or(config.SmallFlows, new(retry.Demand)),
	}
}

// RemoteAddr is where the link's TCP connection goes.
func (l *Link) RemoteAddr() net.Addr { return l.conn.RemoteAddr() }

// Stalled reports whether the router has stopped answering. It may yet come back.
func (l *Link) Stalled() bool {
	select {
	case <-l.stalls():
		return true
	default:
		return false
	}
}

// Err is why the link ended, or nil while it is open.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Retire closes the link once its last circuit and binding have ended.
func (l *Link) Retire() {
	l.mu.Lock()
	l.retired = true
	l.mu.Unlock()
	l.work.Send()
}

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.done }

// Finish closes a retired link, after a moment in which it can tell the router of the circuits that just ended.
func (l *Link) Finish() {
	l.waitStep()
	l.Close()
}

// Close ends the link and breaks its circuits.
func (l *Link) Close() { l.fail(errors.New("closed by the sidecar")) }

func (l *Link) fail(cause error) {
	l.mu.Lock()
	if l.err != nil {
		l.mu.Unlock()
		return
	}
	// The cause is kept as text: an io.EOF in the chain would pass for the clean end of a stream.
	err := fmt.Errorf("%w: %s", ErrLost, cause.Error())
	circuits, bindings := slices.Collect(maps.Values(l.circuits)), slices.Collect(maps.Values(l.bindings))
	l.err = err
	l.mu.Unlock()

	close(l.done)
	_ = l.conn.SetDeadline(time.Unix(1, 0)) // or TLS would wait to send its close_notify
	for _, c := range circuits {
		c.unrouted(err)
	}
	for _, b := range bindings {
		b.end(err)
	}
	l.changed()
	_ = l.conn.Close()
}

// newID returns a connection id that is not in use. The upper half of the range is the router's to give. The caller
// holds mu.
func (l *Link) newID() uint32 {
	for {
		l.lastID = l.lastID%(math.MaxInt32-2) + 1
		if l.circuits[l.lastID] == nil && l.bindings[l.lastID] == nil {
			return l.lastID
		}
	}
}
