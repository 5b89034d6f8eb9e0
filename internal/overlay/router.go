package overlay

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
)

const (
	// greetingTimeout is above the 5 s for which a router waits to hear of a new legacy session.
	greetingTimeout = 8 * time.Second
	// settleTime is how long hosts get to bind again after a router has come or gone.
	settleTime = 15 * time.Second
)

// router is an edge router, kept connected by a goroutine of its own. Network.mu guards its fields.
type router struct {
	name string
	// hosting is the same router again, for a second link that opens when something is hosted; in that one it is nil.
	// A router knows a link's circuits by their id alone, so one link cannot hold both ends of a dial to ourselves.
	hosting *router
	// address is the last that was listed, since a controller lists none while the router is down.
	address string
	// unlisted is closed when the identity may no longer use the router.
	unlisted chan struct{}
	link     *tie // the newest, or nil
	problem  *status.Problem
	failed   bool // the last that we knew of it was that it is down
}

// tie is a link, and what it was opened with.
type tie struct {
	*link.Link
	session *control.Session
	address string
	token   string // the last that the router took; only the router's goroutine touches it
}

func (r *router) up() bool { return r.link != nil && r.link.Err() == nil && !r.link.Stalled() }

func (r *router) log(n *Network) *slog.Logger {
	if r.hosting == nil {
		return n.log.With("router", r.name, "link", "hosting")
	}
	return n.log.With("router", r.name)
}

func (r *router) hop() underlay.Hop {
	host, portText, _ := net.SplitHostPort(r.address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	return underlay.Hop{Kind: underlay.Router, Name: r.name, Host: host, Port: uint16(port), Origin: "advertised by the router"}
}

// anyRouterUp expects the caller to hold mu.
func (n *Network) anyRouterUp() bool {
	for _, r := range n.routers {
		if r.up() {
			return true
		}
	}
	return false
}

func (n *Network) setRouters(ctx context.Context, listed []control.Router) {
	n.mu.Lock()
	same := len(listed) == len(n.routers) && !n.routersListed.IsZero() && !slices.ContainsFunc(listed, func(entry control.Router) bool {
		r := n.routers[entry.Name]
		return r == nil || entry.TLSAddress() != "" && entry.TLSAddress() != r.address
	})
	n.strangers = false
	n.mu.Unlock()
	if same {
		return
	}
	n.update(func() {
		old := n.routers
		n.routers, n.routersListed = make(map[string]*router, len(listed)), time.Now()
		for _, entry := range listed {
			r := old[entry.Name]
			delete(old, entry.Name)
			if r == nil {
				r = &router{name: entry.Name, unlisted: make(chan struct{})}
				r.hosting = &router{name: entry.Name, unlisted: r.unlisted}
				n.tasks.Go(func() { n.keepRouter(ctx, r) })
				n.tasks.Go(func() { n.keepRouter(ctx, r.hosting) })
			}
			n.routers[r.name] = r
			r.learn(entry.TLSAddress())
			r.hosting.learn(entry.TLSAddress())
		}
		for _, r := range old {
			close(r.unlisted)
		}
	})
}

func (r *router) learn(address string) {
	switch {
	case address != "" && address != r.address:
		r.address = address
		r.problem = status.Note(r.problem, fault.New(fault.RouterUnreachable, "router %s at %s has not answered yet", r.name, address))
	case r.address == "":
		r.failed = true
		r.problem = status.Note(r.problem, fault.New(fault.RouterUnreachable, "router %s is offline: the controller lists no tls address for it", r.name).
			WithCheck("that the router runs, reaches the controller, and has an edge listener"))
	}
}

// keepRouter keeps a working link to r. A link that has stalled, or whose session has been replaced, is retired and
// not closed: its circuits go on for as long as they can.
func (n *Network) keepRouter(ctx context.Context, r *router) {
	var ties []*tie
	defer func() {
		for _, t := range ties {
			t.Retire()
			select {
			case <-t.Done():
			case <-ctx.Done():
				t.Finish()
			}
		}
	}()
	var retry backoff
	for attempt := 0; ctx.Err() == nil; {
		n.mu.Lock()
		changed, tenure := (<-chan struct{})(n.changed), n.tenure
		session, address, hop, current := n.session, r.address, r.hop(), r.link
		sound := r.up() && current.session == session && current.address == address
		needed, revoked := r.hosting != nil || len(n.terminators) > 0, n.revoked()
		limit := soon
		if n.anyRouterUp() && time.Now().After(n.unsettled) {
			limit = leisurely
		}
		n.mu.Unlock()
		ties = slices.DeleteFunc(ties, func(t *tie) bool { return t.Err() != nil })

		var again <-chan time.Time
		switch {
		case revoked: // a router of 1.x would let open circuits go on
			for _, t := range ties {
				t.Close()
			}
		case !sound && needed && address != "":
			n.noteLoss(r, current)
			fresh, err := n.connect(tenure, hop, session, attempt == 0)
			attempt++
			if err == nil || tenure.Err() == nil {
				n.noteAttempt(r, fresh, err)
			}
			if err == nil {
				fresh.address, ties = address, append(ties, fresh)
			}
			changed, again = tenure.Done(), time.After(retry.next(limit)) // other routers' failures are no reason to try again
		default:
			if retry = (backoff{}); !n.updateTokens(ctx, ties, session) || needed && address == "" {
				again = time.After(limit)
			}
		}
		n.review(r)
		select {
		case <-changed:
		case <-again:
		case <-r.unlisted:
			return
		case <-ctx.Done():
		}
	}
}

// review acts on how r stands now. While no router is up, its address or our session may be out of date.
func (n *Network) review(r *router) {
	n.mu.Lock()
	recovered := r.up() && r.problem != nil && r.link.session == n.session && r.link.address == r.address
	stranded := !n.anyRouterUp()
	n.mu.Unlock()
	if recovered { // a stalled link that answers again
		n.update(func() { r.problem, r.failed = nil, false })
		r.log(n).Info("router up")
	}
	if stranded {
		n.Refresh()
	}
}

func (n *Network) connect(ctx context.Context, hop underlay.Hop, session *control.Session, hurry bool) (*tie, error) {
	id := session.Client().Identity()
	dialCtx := ctx
	if hurry {
		var cancel context.CancelFunc
		dialCtx, cancel = context.WithTimeout(ctx, control.FirstDial)
		defer cancel()
	}
	conn, err := n.config.Dialer.DialTLS(dialCtx, hop, &tls.Config{
		RootCAs: id.Roots, DynamicRecordSizingDisabled: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &id.Certificate, nil },
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	token := session.Token()
	opened, err := link.Open(ctx, conn, link.Config{IdentityID: id.ID(), Token: token, Budget: n.config.Budget, Changed: func() { n.update(func() {}) }})
	if refusal, ok := errors.AsType[link.Refusal](err); ok {
		return nil, fault.New(fault.RouterUnreachable, "router %s at %s answered, but %w", hop.Name, conn.RemoteAddr(), refusal).
			WithAddress("%s", hop.Describe()).WithCheck("that the router reaches the controller, and that their clocks agree")
	}
	if err != nil {
		return nil, hop.Fault(conn.RemoteAddr(), err)
	}
	return &tie{Link: opened, session: session, token: token}, nil
}

// noteLoss records why a link that was up no longer is.
func (n *Network) noteLoss(r *router, lost *tie) {
	n.mu.Lock()
	news := lost != nil && !r.up() && r.problem == nil
	n.mu.Unlock()
	if !news {
		return
	}
	n.Refresh() // a router hangs up when our session ends, and is slow to refuse a dead one
	cause := "stopped answering"
	if err := lost.Err(); err != nil {
		cause = "is gone: " + err.Error()
	}
	n.noteAttempt(r, nil, fault.New(fault.RouterUnreachable, "router %s at %s %s", r.name, lost.RemoteAddr(), cause))
}

func (n *Network) noteAttempt(r *router, fresh *tie, err error) {
	var before *status.Problem
	n.update(func() {
		before = r.problem
		r.problem = status.Note(before, err)
		wentDown, cameBack := err != nil && before == nil, err == nil && r.failed
		if r.failed = err != nil; wentDown || cameBack {
			n.unsettled = time.Now().Add(settleTime)
		}
		if err != nil {
			return
		}
		if r.link != nil {
			r.link.Retire()
		}
		r.link = fresh
		fresh.SendPosture(n.posture)
		n.dropTicketsWithout(r.name)
	})
	switch {
	case err == nil:
		r.log(n).Info("router up", "via", fresh.RemoteAddr().String())
	case before == nil || before.Message != err.Error():
		r.log(n).Warn("router down", "error", err)
	}
}

// updateTokens gives the session's latest token to its links, and reports whether all took it.
func (n *Network) updateTokens(ctx context.Context, ties []*tie, session *control.Session) bool {
	done := true
	for _, t := range ties {
		token := session.Token()
		if t.session != session || t.token == token {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
		err := t.UpdateToken(ctx, token)
		cancel()
		if err != nil {
			n.log.Debug("a router did not take the refreshed token", "cause", err)
			done = false
			continue
		}
		t.token = token
	}
	return done
}
