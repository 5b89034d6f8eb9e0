package link

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"github.com/openziti/sdk-golang/edgexg"
	"github.com/openziti/sdk-golang/xgress"
	"github.com/openziti/sdk-golang/ziti/edge"
	"github.com/openziti/secretstream"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

var (
	errAborted     = errors.New("circuit aborted")
	errWriteClosed = errors.New("write after the end of the stream")
)

// Circuit is one flow over a link; it implements relay.Circuit. One goroutine may call Next while another writes.
// It has no goroutine of its own, and no timer while it waits for nothing.
type Circuit struct {
	link    *Link
	account *memory.Account // closed once the circuit is gone and its reader has taken everything
	id      uint32
	role    xgress.Originator
	done    chan struct{} // closed when refused is set

	// End-to-end encryption, all nil without it. The writer owns seal, and the reader the other two.
	seal    secretstream.Encryptor
	unseal  secretstream.Decryptor
	readKey []byte // until the peer's stream header has come

	mu       sync.Mutex // guards the rest
	readable sync.Cond
	writable sync.Cond
	name     string // the network's id for the circuit
	in       inbound
	out      outbound
	finSent  bool
	closing  bool
	refused  error // why the peer takes nothing more
	lost     error
	onLoss   func(error)
	stage    stage
	hasTurn  bool
	clock    clock
}

// stage is how far a circuit is on its way out of the router.
type stage uint8

const (
	routed   stage = iota // the router carries it
	leaving               // the router is still to be told, with an end of circuit for the peer
	aborting              // the router is still to be told
	gone                  // the router has been told, or removed it by itself
)

func newCircuit(l *Link, id uint32, role xgress.Originator, name string) *Circuit {
	c := &Circuit{link: l, id: id, role: role, name: name, done: make(chan struct{})}
	c.readable.L, c.writable.L = &c.mu, &c.mu
	c.account = l.budget.Open(func() { c.abort(memory.ErrShed) })
	c.in.account, c.out.account = c.account, c.account
	c.out.window, c.out.rtt = startWindow, l.rtt+50*time.Millisecond
	return c
}

// Account is the circuit's part of the memory budget.
func (c *Circuit) Account() *memory.Account { return c.account }

// Next returns the peer's next message. The message counts against the budget until the next call.
func (c *Circuit) Next() ([]byte, error) {
	for {
		data, err := c.nextSealed()
		switch {
		case err != nil:
			return nil, err
		case c.unseal == nil && c.readKey == nil:
			return data, nil
		case len(data) == 0:
			continue
		case c.unseal != nil:
			if data, _, err = c.unseal.Pull(data); err == nil {
				return data, nil
			}
		case len(data) != secretstream.StreamHeaderBytes:
			err = errors.New("the peer sent no stream header")
		default:
			c.unseal, err = secretstream.NewDecryptor(c.readKey, data)
			c.readKey = nil
		}
		if err != nil {
			c.Abort()
			return nil, fmt.Errorf("end-to-end encryption: %w", err)
		}
	}
}

func (c *Circuit) nextSealed() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.returned()
	for len(c.in.ready) == 0 {
		c.settle()
		if c.in.end != nil {
			return nil, c.in.end
		}
		c.readable.Wait()
	}
	defer c.settle()
	return c.in.pop(), nil
}

// Room is the size that the next message should keep to, or 0 if Write would wait.
func (c *Circuit) Room() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mustWait() {
		return 0
	}
	return c.out.messageSize()
}

// AwaitRoom returns when Write would not wait.
func (c *Circuit) AwaitRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaitRoom()
}

func (c *Circuit) mustWait() bool { return c.refused == nil && !c.finSent && c.out.blocked() }

func (c *Circuit) awaitRoom() {
	for c.mustWait() {
		c.writable.Wait()
	}
}

// Write sends message, waiting while the peer has no room for it.
func (c *Circuit) Write(message []byte) (int, error) {
	s := &segment{user: true}
	if c.seal == nil {
		s.Data = bytes.Clone(message)
	} else {
		var err error
		if s.Data, err = c.seal.Push(message, secretstream.TagMessage); err != nil {
			return 0, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaitRoom()
	switch {
	case c.refused != nil:
		return 0, c.refused
	case c.finSent:
		return 0, errWriteClosed
	case c.out.next >= math.MaxInt32-2:
		return 0, errors.New("the circuit has used all its sequence numbers")
	}
	c.out.push(s)
	c.settle()
	return len(message), nil
}

// CloseWrite sends a FIN inside the circuit, the one form of half-close that every kind of peer understands.
func (c *Circuit) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finSent && c.refused == nil {
		c.out.push(&segment{Payload: xgress.Payload{Headers: map[uint8][]byte{edgexg.PayloadFlagsHeader: {byte(edge.FIN), 0, 0, 0}}}})
		c.settle()
	}
	c.finSent = true
	c.writable.Broadcast()
	return nil
}

// Close ends the circuit once the peer has passed on all that was written. Acknowledged is not enough: an SDK or a
// router throws away its buffer when the circuit goes.
func (c *Circuit) Close() error {
	_ = c.CloseWrite()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = true
	c.in.stop(net.ErrClosed)
	c.readable.Broadcast()
	c.settle()
	for c.refused == nil && !c.out.taken() {
		c.writable.Wait()
	}
	c.leave(leaving, net.ErrClosed)
	return c.lost
}

// Abort ends the circuit with no FIN. What was written is still sent once.
func (c *Circuit) Abort() { c.abort(errAborted) }

func (c *Circuit) abort(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stage == routed {
		c.lose(why)
	}
	c.in.stop(why)
	c.leave(aborting, why)
}

// Done is closed when the peer takes nothing more.
func (c *Circuit) Done() <-chan struct{} { return c.done }

// OnLoss has f called when data is known to be lost.
func (c *Circuit) OnLoss(f func(why error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost != nil {
		f(c.lost)
	}
	c.onLoss = f
}
