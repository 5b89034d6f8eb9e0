package tunnel

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// The tunnel's own limits, as Limited and the metrics name them.
const (
	limitFlows       = "flows"
	limitNames       = "names"
	limitDescriptors = "descriptors"
)

// Stream carries a captured TCP connection, and closes it. A failure is a reset.
func (t *Tunnel) Stream(conn *net.TCPConn, arrival route.Arrival) {
	f, err := t.openCaptured(arrival)
	if err != nil {
		relay.Reset(conn)
		return
	}
	f.Stream(conn)
}

// Datagrams carries a captured UDP flow, and closes it.
func (t *Tunnel) Datagrams(local relay.Packets, arrival route.Arrival) {
	f, err := t.openCaptured(arrival)
	if err != nil {
		_ = local.Close()
		return
	}
	f.Datagrams(local)
}

// Limited counts and logs a refusal at a limit.
func (t *Tunnel) Limited(what string) {
	t.config.Observer.Limited(what)
	if t.flows.hitLimit(what) {
		t.log.Warn("limit reached", "limit", what, "reason", fault.LimitReached)
	}
}

// openCaptured is Open for a flow whose destination is the address that it was sent to.
func (t *Tunnel) openCaptured(arrival route.Arrival) (*Flow, error) {
	began := time.Now()
	wanted := service.Flow{Protocol: arrival.Protocol, Src: arrival.Src, Dst: arrival.Dst}
	svc, err := t.route(&wanted, arrival.Pinned)
	entry := &flowEntry{service: svc, protocol: wanted.Protocol, from: wanted.Src.String(), to: route.TargetOf(wanted).String()}
	if err != nil {
		t.dialed(entry, err)
		return nil, err
	}
	return t.dial(context.Background(), entry, destination{service: svc, flow: wanted}, began)
}

// dial enters a flow in the flow table, connects it, and counts the outcome. began is when the application asked.
func (t *Tunnel) dial(ctx context.Context, entry *flowEntry, to destination, began time.Time) (*Flow, error) {
	if err := t.admit(entry); err != nil {
		t.dialed(entry, err)
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { entry.cancel(context.Cause(ctx)) })
	var circuit relay.Circuit
	var err error
	if to.direct {
		circuit, err = t.dialDirect(entry.ctx, to)
	} else {
		circuit, err = t.networkOf(to.service).Dial(entry.ctx, to.service, to.service.Dial(to.flow), t.config.Hold-time.Since(began))
	}
	stop()
	if err != nil && entry.ctx.Err() != nil {
		err = context.Cause(entry.ctx)
	}
	t.dialed(entry, err)
	if err != nil {
		t.flows.release(entry)
		return nil, err
	}
	if !to.direct {
		t.config.Observer.Dialed(time.Since(began))
	}
	return t.newFlow(entry, circuit), nil
}

// route names the flow's destination and picks its service. With an error, the service is the one to blame, or nil.
// A flow that comes before the services do, as after a restart, waits for them.
func (t *Tunnel) route(wanted *service.Flow, pinned service.Key) (*service.Service, error) {
	if pinned != (service.Key{}) {
		return t.routePinned(wanted, pinned)
	}
	v := t.view.Load()
	if t.config.Pool.Contains(wanted.Dst.Addr()) {
		name, known := t.config.Book.Name(wanted.Dst.Addr())
		if !known {
			v = t.awaitView(t.life, v) // a service may intercept this address as a literal one
			if !t.config.Book.Reserved(wanted.Dst.Addr()) {
				return nil, fault.New(fault.NoService, "no name has the address %s", wanted.Dst.Addr())
			}
		}
		wanted.Name = name
	}
	svc := v.table.Match(*wanted)
	if svc == nil {
		v = t.awaitView(t.life, v)
		svc = v.table.Match(*wanted)
	}
	if svc == nil {
		return t.explain(v, *wanted)
	}
	return svc, nil
}

// routePinned is route for a listener that leads to one service.
func (t *Tunnel) routePinned(wanted *service.Flow, pinned service.Key) (*service.Service, error) {
	v := t.view.Load()
	if v.byKey[pinned] == nil {
		v = t.awaitView(t.life, v) // its listener opens just before the view that has it is published
	}
	svc := v.byKey[pinned]
	if svc == nil || !svc.CanDial {
		return nil, fault.New(fault.NoService, "the service of the listener on %s is gone", wanted.Dst)
	}
	for _, named := range t.namedProxies(v) {
		if takes(named.listener, wanted.Protocol, wanted.Dst) && named.to.service == svc {
			wanted.Name, wanted.Dst = named.to.flow.Name, named.to.flow.Dst
			break
		}
	}
	return svc, nil
}

// awaitView waits for the first complete view if v is not complete, and for a view that is being published.
// It returns the latest view.
func (t *Tunnel) awaitView(ctx context.Context, v *view) *view {
	if !v.complete {
		select {
		case <-t.settled:
		case <-ctx.Done():
		case <-t.life.Done():
		case <-time.After(t.config.Hold):
		}
	}
	t.publishing.RLock()
	defer t.publishing.RUnlock()
	return t.view.Load()
}

// admit enters a flow in the flow table, unless its service was revoked while it was being routed.
func (t *Tunnel) admit(f *flowEntry) error {
	err := t.flows.admit(f)
	switch {
	case fault.Is(err, fault.LimitReached):
		t.Limited(limitFlows)
	case err == nil:
		f.check(t.view.Load().byKey)
	}
	return err
}

// dialed counts and logs the outcome of a dial.
func (t *Tunnel) dialed(f *flowEntry, err error) {
	if fault.OutOfDescriptors(err) {
		t.Limited(limitDescriptors)
	}
	switch {
	case errors.Is(err, context.Canceled): // the application left, which says nothing about the network
	case f.direct && err != nil: // the application hears of it, as it would without a proxy
		t.log.Debug("direct connection failed", append(f.attrs(), "cause", err)...)
	case !f.direct && t.flows.dialed(f.service, fault.From(err)):
		t.log.Warn("dial failed", append(f.attrs(), "error", err)...)
	}
}

// finish counts and logs the end of a flow, and takes it out of the flow table.
func (t *Tunnel) finish(f *flowEntry, err error) {
	defer t.flows.release(f)
	worthLogging := err != nil && !f.direct && !relay.LeftLocally(err) && t.flows.aborted(f, fault.From(err).Reason)
	if !worthLogging && !t.config.LogFlows {
		return
	}
	attrs := append(f.attrs(), "sent", f.meter.Sent.Load(), "received", f.meter.Received.Load(), "duration", time.Since(f.since).Round(time.Millisecond))
	if err != nil {
		t.log.Warn("flow reset", append(attrs, "cause", err)...)
		return
	}
	t.log.Info("flow ended", attrs...)
}

func (f *flowEntry) attrs() []any {
	attrs := []any{"from", f.from}
	if f.dialer != "" {
		attrs = append(attrs, "dialer", f.dialer)
	}
	if f.service != nil {
		attrs = append(attrs, "service", f.service.Name)
	}
	if f.direct {
		attrs = append(attrs, "direct", true)
	}
	if f.to != "" {
		attrs = append(attrs, "protocol", f.protocol.String(), "to", f.to)
	}
	return attrs
}
