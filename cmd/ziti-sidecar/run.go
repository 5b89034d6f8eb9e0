package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/healthz"
	"github.com/ziti-sidecar/ziti-sidecar/internal/addrbook"
	"github.com/ziti-sidecar/ziti-sidecar/internal/capture"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/metrics"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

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
	budget  *memory.Budget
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
		Mode: s.mode, Pool: s.pool, Book: book, Names: s.nameConfig(dialer), Proxies: s.compat.proxies, Require: s.require,
		Hold: s.hold, UDPIdle: s.udpIdle, Drain: s.drain, MaxFlows: s.maxFlows,
		Underlay: dialer, Observer: c.metrics, Log: s.log, LogFlows: s.logConnections,
	})
	defer c.tunnel.Close()
	c.budget = memory.NewBudget(func() { c.tunnel.Limited(memory.Limit) })

	// The servers outlive ctx, because they are needed during the drain. If one fails, the sidecar stops.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	servers, serving := errgroup.WithContext(serving)
	context.AfterFunc(serving, stop)
	go memory.Tend(serving, s.log)
	onPreStop(ctx, c.tunnel.StopHosting)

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
		captured, err = capture.Open(c.captureConfig(), c.tunnel)
		return err
	})
	steps.Go(func() error { return c.joinNetworks(starting) })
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
