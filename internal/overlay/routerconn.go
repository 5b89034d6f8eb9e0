package overlay

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
)

// routerReplyTimeout is above the 5 s for which a router waits to hear of a new legacy session.
const routerReplyTimeout = 8 * time.Second

// routerConn is a link to a router, and what it was opened with.
type routerConn struct {
	*link.Link
	slot             *slot
	router, routerID string
	address          string
	session          *control.APISession
	certificate      *tls.Certificate
	opened           time.Time
	// token is the last access token that the router accepted.
	token atomic.Pointer[control.Token]

	// used keeps a spare open through its next check for idleness. The pool's mu guards it.
	used bool

	// These decide the router's rank, and only a slot's main connection has them. The pool's mu guards rankedRTT.
	rankedRTT     time.Duration
	demotion      atomic.Pointer[demotion]
	listedOffline atomic.Bool
}

// works reports whether the connection can carry circuits.
func (c *routerConn) works() bool { return c.Err() == nil && !c.Stalled() && !c.TooOld() }

// isFor reports whether the connection was opened to address, with session and its current certificate.
func (c *routerConn) isFor(session *control.APISession, address string) bool {
	return c.session == session && c.certificate == session.Certificate() && c.address == address
}

// takesRequests reports whether a dial or a bind of session may be sent now. After a pause of the process, it is
// false until the router has answered a ping and has a token that has not expired.
func (c *routerConn) takesRequests(session *control.APISession) bool {
	return c.session == session && !c.Rechecking() && !c.token.Load().Expired()
}

func (c *routerConn) tooOldFault() *fault.Error {
	return fault.New(fault.RouterTooOld, "router %s at %s is too old: it does not offer flow control to clients", c.router, c.address).
		WithCheck("upgrade it to ziti 1.6 or later, or leave it out of this identity's edge router policies")
}

func (c *routerConn) laggingFault(refusal *link.Refusal) *fault.Error {
	return fault.New(fault.RouterLagging, "router %s lags behind the controller, which allows what the router has not heard of yet: %w", c.router, refusal).
		WithCheck("the router's log and its connection to the controller, if this lasts for more than 30 s")
}

func (c *routerConn) noControllerFault(refusal *link.Refusal) *fault.Error {
	return fault.New(fault.ControllerUnreachable, "router %s cannot reach the controller: %w", c.router, refusal)
}

// open connects to the slot's router, and waits until that has accepted the session.
func (s *slot) open(ctx context.Context, plan slotPlan) (*routerConn, error) {
	host, portText, _ := net.SplitHostPort(plan.address)
	port, _ := service.ParsePort(portText)
	hop := underlay.Hop{
		Kind: underlay.Router, Name: s.name, Host: host, Port: port, Origin: "advertised by the router", Demand: &s.pool.demand, Log: s.log,
		UnderTLS: link.Buffered,
	}
	certificate, token := plan.session.Certificate(), plan.session.Token()
	dialCtx := ctx
	if plan.first {
		var cancel context.CancelFunc
		dialCtx, cancel = context.WithTimeout(ctx, control.FirstDial)
		defer cancel()
	}
	socket, err := s.pool.dialer.DialTLS(dialCtx, hop, &tls.Config{
		RootCAs: plan.session.RouterRoots, DynamicRecordSizingDisabled: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, routerReplyTimeout)
	defer cancel()
	var accepted atomic.Bool // a link that ends before this must not wake the slot, which would skip its pause
	began := time.Now()
	opened, err := link.Open(ctx, socket, link.Config{
		IdentityID: certificate.Leaf.Subject.CommonName, Token: token.Text, Posture: plan.posture, Budget: s.pool.budget,
		Crowded: &s.pool.crowded, SmallFlows: &s.pool.smallFlows, AnyBusy: func() bool { return s.pool.anyConn((*routerConn).Busy) },
		Changed: func() {
			if accepted.Load() {
				s.wake.Send()
				s.pool.notifyChange()
			}
		},
	})
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return nil, fault.New(fault.RouterUnreachable, "router %s at %s answered, but %w", hop.Name, socket.RemoteAddr(), refusal).
			WithAddress("%s", hop.Describe()).WithCheck("that the router reaches the controller, and that their clocks agree")
	}
	if err != nil {
		return nil, hop.Fault(socket.RemoteAddr(), err)
	}
	accepted.Store(true)
	s.log.Debug("the router accepted the session", "version", opened.Capabilities().Version, "took", time.Since(began))
	conn := &routerConn{Link: opened, slot: s, router: s.name, routerID: s.id, address: plan.address, session: plan.session, certificate: certificate, opened: time.Now(), rankedRTT: opened.RTT()}
	conn.token.Store(&token)
	return conn, nil
}

// passTokens gives the router each new token of the connection's session, until the connection or the pool ends.
func (p *routerPool) passTokens(conn *routerConn) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	}()
	backoff := retry.Backoff{Limit: neededRetry}
	for {
		changed := p.changed.Next()
		var again <-chan time.Time
		switch token := conn.session.Token(); {
		case token.Text == conn.token.Load().Text:
		case time.Now().Before(token.ShareAt):
			again = time.After(time.Until(token.ShareAt))
		case p.updateToken(conn, token):
			backoff.Reset()
		default:
			again = time.After(backoff.Next())
		}
		select {
		case <-changed:
		case <-again:
		case <-conn.Done():
			return
		case <-p.life.Done():
			conn.Retire()
			conn.Finish()
			return
		}
	}
}

// updateToken reports whether the router accepted the token.
func (p *routerPool) updateToken(conn *routerConn, token control.Token) bool {
	if token.Expired() { // the router would hang up
		return false
	}
	ctx, cancel := context.WithTimeout(p.life, routerReplyTimeout)
	defer cancel()
	if err := conn.UpdateToken(ctx, token.Text); err != nil {
		p.log.Debug("a router did not take the refreshed token", "router", conn.router, "cause", err)
		return false
	}
	conn.token.Store(&token)
	p.changed.Notify()
	return true
}
