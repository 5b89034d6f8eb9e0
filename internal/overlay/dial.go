package overlay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/link"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

const (
	// postureDelay is how long a router may take to apply the posture that a new connection has reported.
	postureDelay = time.Second
	// blameTimeout bounds the check of the controller that decides whom to blame for a dial with no answer.
	blameTimeout = 3 * time.Second
)

// nextStep is what a failed attempt to dial means for the next.
type nextStep uint8

const (
	giveUp nextStep = iota
	// retryLater is for a transient fault: the network is on its way back.
	retryLater
	// retryOnce is for a service session that may be out of date, so that a new one deserves one try at once.
	retryOnce
	// retryElsewhere is for a router that has been taken out of use, so that the next can be tried at once.
	retryElsewhere
)

// dialer opens circuits, and names the hop to blame when that fails.
type dialer struct {
	keeper   *sessionKeeper
	routers  *routerPool
	sessions *serviceSessions
	queue    dialQueue
	onLimit  func(string)
	log      *slog.Logger
}

type dialRequest struct {
	service *service.Service
	service.Dial
	caller string
}

func newDialer(config Config, keeper *sessionKeeper, routers *routerPool, sessions *serviceSessions) *dialer {
	return &dialer{keeper: keeper, routers: routers, sessions: sessions, onLimit: config.OnLimit, log: config.Log}
}

func (d *dialer) dial(ctx context.Context, request dialRequest, hold time.Duration) (relay.Circuit, error) {
	began := time.Now()
	leave, err := d.queue.enter(ctx, request.service, max(hold, request.Timeout))
	if err != nil {
		if d.onLimit != nil && ctx.Err() == nil {
			d.onLimit(limitDials)
		}
		return nil, err
	}
	defer leave()
	queued := time.Since(began)

	backoff := retry.Backoff{Limit: retry.Quick}
	for attempt := 0; ; attempt++ {
		changed := d.routers.changed.next()
		circuit, next, err := d.attempt(ctx, request, attempt)
		if d.log.Enabled(ctx, slog.LevelDebug) {
			d.log.Debug("dial", "service", request.service.Name, "attempt", attempt+1, "queued", queued, "took", time.Since(began), "cause", err)
		}
		left := hold - time.Since(began)
		switch {
		case err == nil:
			return circuit, nil
		case next == retryElsewhere, next == retryOnce && attempt == 0:
		case next != retryLater, left <= 0, !retry.Sleep(ctx, min(backoff.Next(), left), changed):
			return nil, err
		}
	}
}

func (d *dialer) attempt(ctx context.Context, request dialRequest, attempt int) (*link.Circuit, nextStep, error) {
	limited, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	session, conns, err := d.sessions.routes(limited, request.service, rest_model.DialBindDial)
	if err != nil {
		next, err := d.judgeNoRoute(session != nil, err)
		return nil, next, err
	}
	conn, began := conns[attempt%len(conns)], time.Now()
	circuit, err := conn.Dial(limited, link.DialOptions{
		Token: session.Token, Encrypted: request.service.Encrypted, Caller: request.caller, Terminator: request.Terminator, AppData: request.AppData,
	})
	if err == nil {
		if d.log.Enabled(ctx, slog.LevelDebug) {
			d.log.Debug("the router built a circuit", "service", request.service.Name, "router", conn.router, "took", time.Since(began))
		}
		return circuit, giveUp, nil
	}
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		next, problem := d.judgeRefusal(request, conn, refusal)
		if refusal.Cause == link.InvalidSession || refusal.Cause == link.WrongRouter {
			d.sessions.drop(session)
			d.keeper.checkSoon()
		}
		if refusal.CircuitID != "" {
			problem = problem.WithAddress("circuit %.40s, dialled through router %s", refusal.CircuitID, conn.router)
		}
		return nil, next, problem
	}
	next, problem := d.judgeFailure(ctx, request, conn, err)
	return nil, next, problem
}

func (d *dialer) unsettled() bool { return d.routers.unsettled() || d.keeper.view().unsettled() }

// judgeNoRoute handles a dial that lacks a service session or a router, and tells whichever is lacking that a flow is
// waiting.
func (d *dialer) judgeNoRoute(hasSession bool, err error) (nextStep, error) {
	now := d.keeper.view()
	switch {
	case now.revoked:
		return giveUp, &now.problem.Error
	case fault.Is(err, fault.RouterTooOld):
		return giveUp, err
	case hasSession && now.problem != nil && (now.loginRejected || now.session.Token().Expired()):
		d.keeper.demand.Note()
		return retryLater, &now.problem.Error
	case hasSession:
		d.routers.demand.Note()
		return retryLater, err
	case control.Unreachable(err), now.problem != nil:
		d.keeper.demand.Note()
		return retryLater, err
	case d.unsettled() && (fault.Is(err, fault.NoRouter) || fault.Is(err, fault.PostureDenied)):
		return retryLater, err
	}
	return giveUp, err
}

// judgeRefusal names the hop behind a router's refusal.
func (d *dialer) judgeRefusal(request dialRequest, conn *routerConn, refusal *link.Refusal) (nextStep, *fault.Error) {
	name := request.service.Name
	unlessUnsettled := func(next nextStep) nextStep {
		if d.unsettled() {
			return retryLater
		}
		return next
	}
	switch refusal.Cause {
	case link.NoTerminators:
		return unlessUnsettled(giveUp), noHost(request, "")
	case link.HostOffline:
		return retryLater, noHost(request, " just now: its host's router is offline or cut off")
	case link.NoController:
		return retryLater, fault.New(fault.ControllerUnreachable, "router %s cannot reach the controller: %w", conn.router, refusal)
	case link.WrongRouter:
		return unlessUnsettled(retryOnce), noSharedRouter(name)
	case link.InvalidSession:
		return unlessUnsettled(retryOnce), fault.New(fault.NoService, "router %s denies service %s: %w", conn.router, name, refusal).WithCheck("its service policies")
	case link.PostureFailed:
		denied := fault.New(fault.PostureDenied, "a posture check denies service %s: %.400s", name, refusal).WithCheck(postureAdvice)
		if time.Since(conn.opened) < postureDelay {
			return retryLater, denied
		}
		return giveUp, denied
	}
	return giveUp, hostFailed(name, refusal)
}

// judgeFailure names the hop behind a dial that got no refusal.
func (d *dialer) judgeFailure(ctx context.Context, request dialRequest, conn *routerConn, err error) (nextStep, *fault.Error) {
	switch {
	case errors.Is(err, link.ErrLost):
		d.routers.demand.Note()
		return retryLater, fault.New(fault.RouterUnreachable, "router %s: %w", conn.router, err)
	case errors.Is(err, link.ErrTooOld):
		return retryElsewhere, conn.tooOldFault()
	case !errors.Is(err, context.DeadlineExceeded):
		return giveUp, hostFailed(request.service.Name, err)
	case ctx.Err() == nil && d.controllerIsToBlame(ctx):
		return retryLater, fault.New(fault.ControllerUnreachable, "router %s did not answer a dial of service %s, and the controller is down or has just restarted",
			conn.router, request.service.Name).WithCheck("the controller, and the router's connection to it; routers need about 15 s after a controller's restart")
	}
	late := fault.New(fault.BackendFailed, "the host of service %s did not answer in time", request.service.Name).
		WithCheck("that the host reaches its backend, and dialOptions.connectTimeoutSeconds (now %s)", request.Timeout)
	if d.routers.unsettled() {
		return retryLater, late
	}
	return giveUp, late
}

// controllerIsToBlame decides about a dial with no answer. A router says nothing while it waits for its controller,
// just as when it waits for a slow host, so we look at the controller ourselves.
func (d *dialer) controllerIsToBlame(ctx context.Context) bool {
	if d.keeper.mayHaveRestarted() {
		d.keeper.demand.Note()
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, blameTimeout)
	defer cancel()
	d.keeper.awaitCheck(ctx)
	return ctx.Err() != nil || d.keeper.mayHaveRestarted()
}

func noHost(request dialRequest, detail string) *fault.Error {
	if request.Terminator != "" {
		detail = " as " + service.Quote(request.Terminator) + " (dialOptions.identity)" + detail
	}
	return fault.New(fault.NoHost, "nobody hosts service %s%s", request.service.Name, detail).
		WithCheck("that its host runs, and has a Bind policy and a host config")
}

func hostFailed(name string, err error) *fault.Error {
	return fault.New(fault.BackendFailed, "the host of service %s could not connect: %.400s", name, err).
		WithCheck("the backend, and the address and allow-lists in the service's host config")
}
