package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	"github.com/ziti-sidecar/ziti-sidecar/internal/host"
	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// hosted is a service whose terminators and health checks are running.
type hosted struct {
	service  *service.Service
	watchers []*host.Watcher // one for each of service.Hosts
	stop     func()
}

// host makes the hosted services those of services. A service keeps its terminators if its hosting has not changed,
// or has changed only in cost or precedence.
func (r *reconciler) host(services []*service.Service) {
	next := map[service.Key]*hosted{}
	for _, svc := range services {
		old := r.hosted[svc.Key]
		switch {
		case len(svc.Hosts) == 0:
		case old != nil && sameBinding(old.service, svc):
			for i, config := range svc.Hosts {
				old.watchers[i].SetBase(config.CostPrecedence)
			}
			next[svc.Key] = old
			delete(r.hosted, svc.Key)
		default:
			next[svc.Key] = r.startHosting(svc)
		}
	}
	for _, old := range r.hosted {
		old.stop()
	}
	r.hosted = next
}

// stopHosting removes every terminator, and keeps later changes of the services from adding any.
func (r *reconciler) stopHosting() {
	r.stopping = true
	r.host(nil)
}

// sameBinding reports whether the terminators of a can serve b, once they have its cost and precedence.
func sameBinding(a, b *service.Service) bool {
	return a.Name == b.Name && a.Encrypted == b.Encrypted && slices.EqualFunc(a.Hosts, b.Hosts, func(a, b service.Host) bool {
		a.CostPrecedence = b.CostPrecedence
		return reflect.DeepEqual(a, b)
	})
}

func (t *Tunnel) startHosting(svc *service.Service) *hosted {
	ctx, cancel := context.WithCancel(t.life)
	h := &hosted{service: svc}
	var terminators []terminator
	var checks sync.WaitGroup
	for _, config := range svc.Hosts {
		bound := t.networkOf(svc).Host(svc, config, func(call relay.Call) { t.answer(svc, config, call) })
		watcher := host.NewWatcher(t.config.Underlay, config, bound, t.log.With("service", svc.Name))
		terminators, h.watchers = append(terminators, bound), append(h.watchers, watcher)
		checks.Go(func() { watcher.Run(ctx) })
	}
	h.stop = func() {
		cancel()
		checks.Wait()
		for _, bound := range terminators {
			bound.Close()
		}
	}
	return h
}

// answer serves one dial from the overlay. The backend is connected first, so that the dialer hears of its failure.
func (t *Tunnel) answer(svc *service.Service, config service.Host, call relay.Call) {
	f := &flowEntry{service: svc, hosted: true, from: call.Caller(), dialer: call.Dialer()}
	if err := t.admit(f); err != nil {
		t.dialed(f, err)
		call.Reject(err)
		return
	}
	if host.WantsResolver(call.AppData()) {
		t.dialed(f, nil)
		t.flows.reached(f, service.UDP, "DNS")
		t.finish(f, t.resolveFor(f.ctx, config, call))
		return
	}
	backend, err := host.Accept(f.ctx, backendDialer{t.config.Underlay, t.currentCapture(), f}, config, call.AppData())
	t.dialed(f, err)
	if err != nil {
		call.Reject(err)
		t.flows.release(f)
		return
	}
	t.finish(f, t.serve(f, backend, call))
}

// backendDialer dials a flow's backend, and holds the source address that the dialer asked for while the flow lasts.
type backendDialer struct {
	dialer  host.Dialer
	capture capture
	flow    *flowEntry
}

func (b backendDialer) DialFrom(ctx context.Context, network, address string, source netip.AddrPort) (net.Conn, error) {
	if source.IsValid() && !source.Addr().IsUnspecified() {
		release, err := b.capture.AddSourceAddr(source.Addr(), address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(b.flow.ctx, release)
	}
	return b.dialer.DialFrom(ctx, network, address, source)
}

func (t *Tunnel) serve(f *flowEntry, backend net.Conn, call relay.Call) error {
	defer backend.Close()
	stream, isStream := backend.(*net.TCPConn)
	protocol := service.UDP
	if isStream {
		protocol = service.TCP
		_ = stream.SetLinger(0) // until the relay closes it cleanly
	}
	t.flows.reached(f, protocol, backend.RemoteAddr().String())
	circuit, err := call.Accept(f.ctx)
	if err != nil {
		return err
	}
	if isStream {
		return relay.Stream(f.ctx, stream, circuit, &f.meter)
	}
	packets, err := relay.Socket(backend.(*net.UDPConn))
	if err != nil {
		circuit.Abort()
		return err
	}
	return relay.Datagrams(f.ctx, packets, circuit, t.config.UDPIdle, &f.meter)
}

// resolveFor answers a tunneler's DNS questions, one message each, until it hangs up.
func (t *Tunnel) resolveFor(ctx context.Context, config service.Host, call relay.Call) error {
	circuit, err := call.Accept(ctx)
	if err != nil {
		return err
	}
	defer circuit.Abort()
	defer context.AfterFunc(ctx, circuit.Abort)()
	for err == nil {
		var question []byte
		question, err = circuit.Next()
		if err == nil {
			_, err = circuit.Write(host.Resolve(ctx, t.config.Underlay.Exchange, config, question))
		}
	}
	if errors.Is(err, io.EOF) {
		return circuit.Close()
	}
	return err
}
