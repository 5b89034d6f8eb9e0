package testnet

import (
	"sync"

	"github.com/openziti/channel/v4"
	"github.com/openziti/sdk-golang/xgress"
	"github.com/openziti/sdk-golang/ziti/edge"
)

// circuit joins a dialer to a terminator, on one router or across two. Flow control runs between its ends: the circuit
// only carries their payloads and acknowledgements.
type circuit struct {
	id         string
	network    *Network
	dialer     *link
	terminator *terminator

	mu    sync.Mutex
	ends  [2]circuitEnd // by xgress.Originator; nil until attached
	ended bool
}

// circuitEnd is one end of a circuit. Neither method blocks.
type circuitEnd interface {
	// deliver takes over a payload or an acknowledgement.
	deliver(msg *channel.Message)
	// unroute says that nothing more will be carried. It is called once.
	unroute()
}

// OpenCircuits counts the circuits that have not ended.
func (n *Network) OpenCircuits() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.circuits)
}

// endCircuits ends the chosen circuits. It takes mu.
func (n *Network) endCircuits(chosen func(*circuit) bool) {
	var ending []*circuit
	n.mu.Lock()
	for c := range n.circuits {
		if chosen(c) {
			ending = append(ending, c)
		}
	}
	n.mu.Unlock()
	for _, c := range ending {
		c.end()
	}
}

// attach sets one end. If the circuit is already over, that end learns it at once. It needs c.mu.
func (c *circuit) attach(side xgress.Originator, end circuitEnd) {
	if c.ended {
		end.unroute()
		return
	}
	c.ends[side] = end
}

func (c *circuit) forward(from xgress.Originator, msg *channel.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to := c.ends[from.Invert()]; to != nil && !c.ended && !c.network.loss.Load().drops() {
		to.deliver(msg)
	}
}

func (c *circuit) end() {
	c.mu.Lock()
	first := !c.ended
	c.ended = true
	for _, end := range c.ends {
		if first && end != nil {
			end.unroute()
		}
	}
	c.mu.Unlock()
	if first {
		c.network.mu.Lock()
		defer c.network.mu.Unlock()
		delete(c.network.circuits, c)
		c.terminator.open--
	}
}

// join makes the SDK on l one end of c. It adds the circuit's headers to the stamped message that tells the SDK so, and
// sends that before anything of the circuit can.
func (l *link) join(c *circuit, side xgress.Originator, id uint32, flowControl bool, announcement *channel.Message) {
	announcement.PutStringHeader(edge.CircuitIdHeader, c.id)
	if !flowControl {
		conn := &plainConn{link: l, id: id, in: newQueue()}
		l.plain.set(id, conn)
		l.out.put(announcement)
		startRouterEnd(c, side, conn)
		return
	}
	announcement.PutBoolHeader(edge.UseXgressToSdkHeader, true)
	announcement.PutStringHeader(edge.XgressCtrlIdHeader, c.network.controllers[0].id)
	announcement.PutStringHeader(edge.XgressAddressHeader, newID())
	end := &linkEnd{link: l, circuit: c, side: side, connID: id}
	l.circuits.set(c.id, end)
	c.mu.Lock() // so that the SDK's first payload finds its end attached
	defer c.mu.Unlock()
	l.out.put(announcement)
	c.attach(side, end)
}

// linkEnd is an SDK that does its own flow control.
type linkEnd struct {
	link    *link
	circuit *circuit
	side    xgress.Originator
	connID  uint32
}

func (e *linkEnd) deliver(msg *channel.Message) {
	msg.PutUint32Header(edge.ConnIdHeader, e.connID)
	e.link.out.offer(e.link.stamp(msg))
}

// unroute tells the SDK, unless it ended the circuit itself.
func (e *linkEnd) unroute() {
	if _, found := e.link.circuits.take(e.circuit.id); found {
		e.link.send(edge.NewStateClosedMsg(e.connID, "xgress unrouted"))
	}
}
