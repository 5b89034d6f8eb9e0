package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/healthz"
	"github.com/ziti-sidecar/ziti-sidecar/internal/addrbook"
	"github.com/ziti-sidecar/ziti-sidecar/internal/capture"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/metrics"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// slowPoll is what a poll rate of 0 means, as it does to `ziti tunnel`.
const slowPoll = 5 * time.Minute

func runRun(ctx context.Context, s *settings) error {
	if err := s.atMostArgs(1); err != nil {
		return err
	}
	s.identityFile = cmp.Or(s.flags.Arg(0), s.identityFile)
	return s.serve(ctx)
}

// sidecar is the parts of a running sidecar.
type sidecar struct {
	*settings
	dialer  *underlay.Dialer
	metrics *metrics.Metrics
	tunnel  *tunnel.Tunnel
}

// serve is the sidecar's whole life. The ports open first, so that `wait` can ask why it is not ready.
func (s *settings) serve(ctx context.Context) error {
	dialer, err := s.newDialer(s.dnsAddr)
	if err != nil {
		return err
	}
	if err := s.choosePool(dialer); err != nil {
		return err
	}
	s.log.Info("starting", "version", version, "mode", s.mode.String(), "pool", s.pool.String(), "health", s.healthAddr)
	journal := ""
	if s.mode.Intercepts() {
		journal = s.journalPath()
	}
	book := addrbook.Open(s.pool, journal, s.log)
	defer book.Close()
	c := &sidecar{settings: s, dialer: dialer, metrics: metrics.New()}
	c.tunnel = tunnel.New(tunnel.Config{
		Mode: s.mode, Pool: s.pool, Book: book, Proxies: s.compat.proxies, Require: s.require,
		Hold: s.hold, UDPIdle: s.udpIdle, Drain: s.drain, MaxFlows: s.maxFlows,
		Underlay: dialer, Observer: c.metrics, Log: s.log, LogFlows: s.logConnections,
	})
	defer c.tunnel.Close()

	// The servers outlive ctx, because they are needed during the drain. If one fails, the sidecar stops.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	servers, serving := errgroup.WithContext(serving)
	context.AfterFunc(serving, stop)
	go memory.Tend(serving, s.log)

	err = c.startServers(serving, servers)
	if err == nil {
		err = c.run(ctx)
	}
	stopServing()
	return cmp.Or(err, servers.Wait())
}

// run sets up capture while the networks log in, and then runs the tunnel.
func (c *sidecar) run(ctx context.Context) error {
	var captured *capture.Capture
	steps, starting := errgroup.WithContext(ctx)
	steps.Go(func() (err error) {
		captured, err = capture.Open(capture.Config{Transparent: c.mode == tunnel.Transparent, Pool: c.pool, Persist: c.inPod(), Log: c.log}, c.tunnel)
		return err
	})
	steps.Go(func() error {
		ids, _, err := c.identities(starting, c.dialer, c.tunnel.Block)
		if err != nil {
			return err
		}
		c.tunnel.Block(fault.New(fault.Starting, "the sidecar is starting"))
		for i, id := range ids {
			config := c.networkConfig(id, c.dialer)
			config.Index, config.OnChange = i, c.tunnel.Changed
			if len(ids) > 1 {
				config.Log = c.log.With("identity", id.ID())
			}
			c.tunnel.Join(overlay.New(config))
		}
		return c.checkControllersOutsidePool(starting, c.dialer, ids)
	})
	err := steps.Wait()
	switch {
	case ctx.Err() != nil: // asked to stop before it had started
		err = nil
	case err == nil:
		c.tunnel.Run(ctx, captured)
	}
	switch {
	case captured == nil:
		return err
	case fault.Is(err, fault.PoolOverlap): // these rules would take the cluster's own traffic
		return cmp.Or(err, captured.Withdraw())
	}
	return cmp.Or(err, captured.Close())
}

func (s *settings) networkConfig(id *identity.Identity, dialer *underlay.Dialer) overlay.Config {
	return overlay.Config{
		Identity: id, Origin: s.origin(id), Dialer: dialer, Via: s.runtimeVia(), Version: version, Poll: cmp.Or(s.poll, slowPoll), Log: s.log,
	}
}

func (c *sidecar) startServers(ctx context.Context, servers *errgroup.Group) error {
	health := healthz.Server{
		Sidecar: c.tunnel, Version: version, Log: c.log,
		Metrics: c.metrics.Handler(version, func() status.Report { return c.tunnel.Report(false) }),
	}
	if c.dnsAddr.IsValid() {
		server, err := dnsproxy.Listen(c.dnsConfig())
		if err != nil {
			return c.cannotListen("dns-addr", c.dnsAddr.String(), err)
		}
		servers.Go(func() error { return server.Run(ctx) })
		if c.mode.Intercepts() {
			health.DNS = server.Addr()
		}
	}
	if c.healthAddr == "" {
		return nil
	}
	listener, err := net.Listen("tcp", c.healthAddr)
	switch {
	case err == nil:
		servers.Go(func() error { return health.Run(ctx, listener) })
	case c.compat.active && !c.given("health-addr"): // `ziti tunnel` has no such port, so several may share a machine
		c.log.Warn("running without probes and metrics", "error", c.cannotListen("health-addr", c.healthAddr, err))
	default:
		return c.cannotListen("health-addr", c.healthAddr, err)
	}
	return nil
}

func (c *sidecar) dnsConfig() dnsproxy.Config {
	config := dnsproxy.Config{
		Addr: c.dnsAddr, Lookup: c.tunnel.Lookup, Settled: c.tunnel.Settled(), Unanswerable: c.unanswerable, Log: c.log,
		Observe: func(source dnsproxy.Source, rcode int) {
			if source == dnsproxy.SourceLimited {
				c.metrics.Limited("dns")
			}
			c.metrics.Queried(source.String(), cmp.Or(dns.RcodeToString[rcode], "none"))
		},
	}
	if len(c.dialer.Upstreams()) > 0 {
		config.Exchange = c.dialer.Exchange
	} else {
		c.log.Warn("no DNS upstream: only intercepted names will resolve", "check", "set WORKLOAD_DNS_UPSTREAM")
	}
	return config
}

func (s *settings) cannotListen(setting, address string, err error) error {
	origin := cmp.Or(s.origins[setting], "the default of --"+setting)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fault.New(fault.PortInUse, "%s is in use", address).WithAddress("%s", origin).
			WithCheck("whether another sidecar or server runs here; or choose another --%s", setting)
	case errors.Is(err, syscall.EACCES):
		return fault.New(fault.NoNetAdmin, "not permitted to listen on %s", address).WithAddress("%s", origin).
			WithCheck("run as root with NET_ADMIN and NET_BIND_SERVICE; or use --capture=listen with the sysctl net.ipv4.ip_unprivileged_port_start=0")
	}
	return fault.New(fault.BadConfig, "cannot listen on %s: %w", address, err).WithAddress("%s", origin)
}

// healthClient reaches the sidecar of these settings.
func (s *settings) healthClient() (healthz.Client, error) {
	if s.healthAddr == "" {
		return healthz.Client{}, fault.New(fault.BadConfig, "%s is off, so there is no sidecar to ask", s.origins["health-addr"])
	}
	host, port, _ := net.SplitHostPort(s.healthAddr)
	if addr, err := netip.ParseAddr(host); err != nil || addr.IsUnspecified() {
		host = "127.0.0.1"
	} else if !addr.IsLoopback() {
		return healthz.Client{}, fault.New(fault.BadConfig, "%s is %s, but a sidecar answers its commands only on loopback", s.origins["health-addr"], strconv.Quote(s.healthAddr))
	}
	return healthz.Client{Address: net.JoinHostPort(host, port)}, nil
}
