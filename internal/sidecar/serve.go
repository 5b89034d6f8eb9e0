package sidecar

import (
	"cmp"
	"context"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/healthz"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/listen"
	"github.com/ziti-sidecar/ziti-sidecar/internal/names"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/tproxy"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// Serve runs the sidecar until ctx ends, and then drains. The ports open first, so that `wait` can ask why it is not ready.
func (s *Sidecar) Serve(ctx context.Context) (err error) {
	s.log.Info("starting", "version", s.config.Version, "mode", s.mode.String(), "pool", s.config.Tunnel.Pool.String(), "health", s.config.HealthAddr)
	s.logPolicy()

	// The fence comes first, so that a sidecar which cannot open a port or log in leaves its pod closed.
	stopAudit := func() {}
	defer func() { stopAudit() }()
	fence, err := s.raiseFence()
	if err != nil {
		return err
	}
	if fence != nil {
		defer func() { err = cmp.Or(err, fence.Close()) }()
	}
	stopWriting, err := s.startAudit()
	if err != nil {
		return err
	}
	stopAudit = stopWriting // it runs last, to write the fence's last events

	// The servers outlive ctx, because they are needed during the drain. If one fails, the sidecar stops.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	servers, serving := errgroup.WithContext(serving)
	context.AfterFunc(serving, stop)
	go tuneRuntime(serving, looseSlack, s.log)

	err = step(s.log, "open ports", func() error { return s.startServers(serving, servers) })
	if err == nil {
		err = s.runTunnel(ctx, fence)
	}
	stopServing()
	return cmp.Or(err, servers.Wait())
}

// runTunnel sets up capture while the networks log in, and then runs the tunnel.
func (s *Sidecar) runTunnel(ctx context.Context, fence *tproxy.Fence) (err error) {
	config := s.config.Capture
	config.Pool, config.DNS, config.OnChange = s.config.Tunnel.Pool, s.config.DNS.Addr, s.Tunnel.Changed
	sources := tproxy.NewSourceAddrs(s.Tunnel.Limited)
	defer func() { err = cmp.Or(err, sources.Close()) }()
	var captured *tproxy.Capture
	openCapture := func() error {
		return step(s.log, "set up capture", func() (err error) {
			if s.mode.InstallsRules() {
				captured, err = tproxy.Open(config, s.listeners, sources)
			}
			return err
		})
	}
	steps, starting := errgroup.WithContext(ctx)
	if !s.config.Standby {
		steps.Go(openCapture)
	}
	steps.Go(func() error {
		if s.config.Standby {
			if err := s.standBy(ctx, openCapture, fence); err != nil {
				return err
			}
		}
		return step(s.log, "find or enroll identities", func() error { return s.joinNetworks(starting) })
	})
	err = steps.Wait()
	switch {
	case ctx.Err() != nil: // asked to stop before it had started
		err = nil
	case err == nil:
		go s.timeFirstServices(ctx)
		switch {
		case fence != nil:
			s.Tunnel.Run(ctx, fencedCapture{captured, fence})
		case captured != nil:
			s.Tunnel.Run(ctx, captured)
		default:
			s.Tunnel.Run(ctx, listenersOnly{s.listeners, sources, noRules{from: config.From}})
		}
	}
	switch {
	case captured == nil:
		return err
	case fault.Is(err, fault.PoolOverlap): // if these rules stayed, they would take the cluster's own traffic
		return cmp.Or(err, captured.Withdraw())
	}
	return cmp.Or(err, captured.Close())
}

// listenersOnly is the capture of a mode that puts no rules in the kernel.
type listenersOnly struct {
	*listen.Server
	*tproxy.SourceAddrs
	noRules
}

type noRules struct {
	tunnel.NullCapture
	from tproxy.Interfaces
}

// Status warns of the bridges whose containers go around the overlay.
func (n noRules) Status() status.Capture {
	_, warnings := n.from.Survey(false)
	return status.Capture{Warnings: warnings}
}

// timeFirstServices logs the last step of a start, which the tunnel and its networks take by themselves.
func (s *Sidecar) timeFirstServices(ctx context.Context) {
	_ = step(s.log, "log in, list services and apply them", func() error {
		select {
		case <-s.Tunnel.Settled():
		case <-ctx.Done():
		}
		return ctx.Err()
	})
}

func (s *Sidecar) startServers(ctx context.Context, servers *errgroup.Group) error {
	if err := s.openPorts(); err != nil {
		return err
	}
	health := healthz.Server{
		Sidecar: withPolicy{s.Tunnel, s.config.policy()}, Hops: s.Tunnel, Events: s.events, Version: s.config.Version, Log: s.log,
		Metrics: s.metrics.Handler(s.config.Version, func() status.Report { return s.Tunnel.Report(false) }),
	}
	if s.config.DNS.Addr.IsValid() {
		server, err := dnsproxy.Listen(s.dnsConfig())
		if err != nil {
			return s.cannotListen("dns-addr", s.config.DNS.Addr.String(), err)
		}
		servers.Go(func() error { return server.Run(ctx) })
		if s.mode.Intercepts() {
			health.DNS = server.Addr()
		}
	}
	listener, err := s.listenForHealth(ctx)
	if listener != nil {
		servers.Go(func() error { return health.Run(ctx, listener) })
	}
	return err
}

func (s *Sidecar) dnsConfig() dnsproxy.Config {
	config := s.config.DNS
	config.Decide, config.Settled, config.Log = s.Tunnel.Decide, s.Tunnel.Settled(), s.log
	config.Observe = func(source dnsproxy.Source, rcode int) {
		if source == dnsproxy.SourceLimited {
			s.metrics.Limited("dns")
		}
		s.metrics.Queried(source.String(), cmp.Or(dns.RcodeToString[rcode], "none"))
	}
	if s.events != nil {
		config.Record = s.Tunnel.RecordLookup
	}
	switch egress := s.config.Egress; {
	case len(s.dialer.Upstreams()) == 0:
		s.log.Warn("no DNS upstream: only intercepted names will resolve", "check", "set WORKLOAD_DNS_UPSTREAM")
	case egress.Level == route.Deny && !egress.DryRun:
		config.Exchange = func(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
			return s.dialer.Exchange(ctx, names.OnlyTheQuestion(query))
		}
	default:
		config.Exchange = s.dialer.Exchange
	}
	return config
}
