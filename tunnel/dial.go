package tunnel

import (
	"context"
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
	f, circuit := t.open(arrival)
	if f == nil {
		relay.Reset(conn)
		return
	}
	t.finish(f, relay.Stream(f.ctx, conn, circuit, &f.meter))
}

// Datagrams carries a captured UDP flow, and closes it.
func (t *Tunnel) Datagrams(local relay.Packets, arrival route.Arrival) {
	f, circuit := t.open(arrival)
	if f == nil {
		_ = local.Close()
		return
	}
	t.finish(f, relay.Datagrams(f.ctx, local, circuit, t.config.UDPIdle, &f.meter))
}

// Limited counts and logs a refusal at a limit.
func (t *Tunnel) Limited(what string) {
	t.config.Observer.Limited(what)
	if t.flows.hitLimit(what) {
		t.log.Warn("limit reached", "limit", what, "reason", fault.LimitReached)
	}
}

// open dials the service that an arrival is for. The flow is nil if that failed.
func (t *Tunnel) open(arrival route.Arrival) (*flow, relay.Circuit) {
	began := time.Now()
	wanted := service.Flow{Protocol: arrival.Protocol, Src: arrival.Src, Dst: arrival.Dst}
	svc, err := t.route(&wanted, arrival.Pinned)
	f := &flow{service: svc, protocol: wanted.Protocol, from: wanted.Src.String(), to: route.TargetOf(wanted).String()}
	if err == nil {
		err = t.admit(f)
	}
	if err != nil {
		t.dialed(f, err)
		return nil, nil
	}
	circuit, err := t.networkOf(svc).Dial(f.ctx, svc, svc.Dial(wanted), t.config.Hold-time.Since(began))
	if err != nil && f.ctx.Err() != nil {
		err = context.Cause(f.ctx)
	}
	t.dialed(f, err)
	if err != nil {
		t.flows.release(f)
		return nil, nil
	}
	t.config.Observer.Dialed(time.Since(began))
	return f, circuit
}

// route names the flow's destination and picks its service. With an error, the service is the one to blame, or nil.
// A flow that comes before the services do, as after a restart, waits for them.
func (t *Tunnel) route(wanted *service.Flow, pinned service.Key) (*service.Service, error) {
	v := t.view.Load()
	if pinned != (service.Key{}) {
		if v.byKey[pinned] == nil {
			v = t.awaitView(v) // its listener opens just before the view that has it is published
		}
		if svc := v.byKey[pinned]; svc != nil && svc.CanDial {
			return svc, nil
		}
		return nil, fault.New(fault.NoService, "the service of the listener on %s is gone", wanted.Dst)
	}
	if t.config.Pool.Contains(wanted.Dst.Addr()) {
		var known bool
		if wanted.Name, known = t.config.Book.Name(wanted.Dst.Addr()); !known {
			return nil, fault.New(fault.NoService, "no name has the address %s", wanted.Dst.Addr())
		}
	}
	svc := v.table.Match(*wanted)
	if svc == nil {
		v = t.awaitView(v)
		svc = v.table.Match(*wanted)
	}
	if svc == nil {
		return t.explain(v, *wanted)
	}
	return svc, nil
}

// awaitView returns the view that follows an incomplete one, or the one that is being published, else v.
func (t *Tunnel) awaitView(v *view) *view {
	if !v.complete {
		select {
		case <-t.settled:
		case <-t.life.Done():
		case <-time.After(t.config.Hold):
		}
	}
	t.publishing.RLock()
	defer t.publishing.RUnlock()
	return t.view.Load()
}

// admit enters a flow in the flow table, unless its service was revoked while it was being routed.
func (t *Tunnel) admit(f *flow) error {
	err := t.flows.admit(f)
	switch {
	case fault.Is(err, fault.LimitReached):
		t.Limited(limitFlows)
	case err == nil:
		f.check(t.view.Load().byKey)
	}
	return err
}

func (t *Tunnel) dialed(f *flow, err error) {
	if fault.OutOfDescriptors(err) {
		t.Limited(limitDescriptors)
	}
	if t.flows.dialed(f.service, fault.From(err)) {
		t.log.Warn("dial failed", append(f.attrs(), "error", err)...)
	}
}

func (t *Tunnel) finish(f *flow, err error) {
	defer t.flows.release(f)
	worthLogging := err != nil && !relay.LeftLocally(err) && t.flows.aborted(f, fault.From(err).Reason)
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

func (f *flow) attrs() []any {
	attrs := []any{"from", f.from}
	if f.dialer != "" {
		attrs = append(attrs, "dialer", f.dialer)
	}
	if f.service != nil {
		attrs = append(attrs, "service", f.service.Name)
	}
	if f.to != "" {
		attrs = append(attrs, "protocol", f.protocol.String(), "to", f.to)
	}
	return attrs
}
