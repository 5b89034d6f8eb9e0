package testnet

import (
	"context"
	"sync"
	"time"

	"github.com/openziti/channel/v4"
	"github.com/openziti/metrics"
	"github.com/openziti/sdk-golang/xgress"
)

// closeWait replaces the 30 s after which a router gives up on data that a paused reader has not acknowledged, so that
// a short stream is never the test network's doing.
const closeWait = 24 * time.Hour

// flowControl is what the SDK's xgress package shares between circuits.
type flowControl struct {
	ctx           context.Context // ends with the network
	close         func()
	retransmitter *xgress.Retransmitter
	ingester      *xgress.PayloadIngester
	metrics       xgress.Metrics
}

func newFlowControl() *flowControl {
	ctx, cancel := context.WithCancel(context.Background())
	registry := metrics.NewRegistry("testnet", nil)
	f := &flowControl{ctx: ctx, ingester: xgress.NewPayloadIngester(ctx.Done()), metrics: xgress.NewMetrics(registry)}
	f.retransmitter = xgress.NewRetransmitter(f, registry, ctx.Done())
	f.close = sync.OnceFunc(func() { cancel(); registry.DisposeAll() })
	return f
}

func (f *flowControl) GetPayloadIngester() *xgress.PayloadIngester { return f.ingester }
func (f *flowControl) GetMetrics() xgress.Metrics                  { return f.metrics }

// ReportForwardingFault is never called, because forwarding never fails.
func (*flowControl) ReportForwardingFault(string, string) {}

// routerEnd is an end whose flow control runs in the router. It is the SDK's own xgress, as in a real router, so that a
// client's flow control meets the real implementation.
type routerEnd struct {
	*flowControl
	circuit *circuit
	side    xgress.Originator
	in      *queue
	conn    *drainingConn
}

// startRouterEnd makes conn one end of c. The xgress owns conn from here on.
func startRouterEnd(c *circuit, side xgress.Originator, conn xgress.Connection) {
	end := &routerEnd{flowControl: c.network.flowControl, circuit: c, side: side, in: newQueue(), conn: &drainingConn{Connection: conn}}
	options := xgress.DefaultOptions()
	options.MaxCloseWait = closeWait
	options.CircuitStartTimeout = 0 // its timer would keep every circuit in memory for minutes
	delay := uint32(c.network.config.resendDelay.Milliseconds())
	options.RetxStartMs += delay
	options.RetxAddMs += delay
	x := xgress.NewXgress(c.id, "", xgress.Address(newID()), end.conn, side, options, nil)
	x.SetDataPlaneAdapter(end)
	x.AddCloseHandler(xgress.CloseHandlerF(func(*xgress.Xgress) { c.end() }))
	c.mu.Lock()
	c.attach(side, end)
	c.mu.Unlock()
	x.Start()
	go end.feed(x)
}

// feed hands x what arrives, until the circuit ends.
func (e *routerEnd) feed(x *xgress.Xgress) {
	defer x.Unrouted()
	for msg, _ := e.in.next(); msg != nil; msg, _ = e.in.next() {
		// Neither call can fail. A message that does not parse is dropped, as by a real router.
		if msg.ContentType == xgress.ContentTypePayloadType {
			if payload, err := xgress.UnmarshallPayload(msg); err == nil {
				_ = x.SendPayload(payload, 0, xgress.PayloadTypeFwd)
			}
		} else if ack, err := xgress.UnmarshallAcknowledgement(msg); err == nil {
			_ = x.SendAcknowledgement(ack)
		}
	}
}

func (e *routerEnd) deliver(msg *channel.Message) { e.in.offer(msg) }
func (e *routerEnd) unroute()                     { e.in.close() }

func (e *routerEnd) ForwardPayload(payload *xgress.Payload, _ *xgress.Xgress, ctx context.Context) { //nolint:revive // the SDK's signature
	if ctx == nil { // only what was read from the connection comes with none
		e.conn.sending.Lock()
		e.conn.held = true
	}
	e.circuit.forward(e.side, payload.Marshall())
}

// GetRetransmitter is called just before each payload is queued to be sent again. The retransmitter then writes to that
// payload, which the xgress's reader goes on reading for its log after it has forwarded it: this waits for that to end.
func (e *routerEnd) GetRetransmitter() *xgress.Retransmitter {
	e.conn.sending.Lock()
	defer e.conn.sending.Unlock()
	return e.retransmitter
}

func (e *routerEnd) RetransmitPayload(_ xgress.Address, payload *xgress.Payload) error {
	e.circuit.forward(e.side, payload.Marshall())
	return nil
}

func (e *routerEnd) ForwardAcknowledgement(ack *xgress.Acknowledgement, _ xgress.Address) {
	e.circuit.forward(e.side, ack.Marshall())
}

// ForwardControlMessage drops traceroute replies, which nobody has asked for.
func (*routerEnd) ForwardControlMessage(*xgress.Control, *xgress.Xgress) {}

// drainingConn puts off Close until the xgress has written out what it acknowledged. The xgress closes its connection
// as soon as the circuit ends, which would cut a slow reader short.
type drainingConn struct {
	xgress.Connection

	mu              sync.Mutex
	drained, closed bool

	// The xgress's reader holds sending from forwarding one payload until it asks for the next. It alone uses held.
	sending sync.Mutex
	held    bool
}

func (c *drainingConn) ReadPayload() ([]byte, map[uint8][]byte, error) {
	if c.held {
		c.held = false
		c.sending.Unlock()
	}
	return c.Connection.ReadPayload()
}

func (c *drainingConn) FlowFromFabricToXgressClosed() {
	_ = c.reach(&c.drained) // nobody is left to tell
}

func (c *drainingConn) Close() error { return c.reach(&c.closed) }

func (c *drainingConn) reach(stage *bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	*stage = true
	if c.drained && c.closed {
		return c.Connection.Close()
	}
	return nil
}

// noControl is the part of xgress.Connection that serves traceroute and logs.
type noControl struct{}

func (noControl) LogContext() string { return "testnet" }

func (noControl) HandleControlMsg(xgress.ControlType, channel.Headers, xgress.ControlReceiver) error {
	return nil
}
