package main

import (
	"context"
	"net"
	"net/netip"

	"github.com/ziti-sidecar/ziti-sidecar/healthz"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

// listenForHealth opens the health port. A command of `ziti tunnel` runs on without the default one, and may get none.
func (c *sidecar) listenForHealth(ctx context.Context) (net.Listener, error) {
	listener, err := net.Listen("tcp", c.healthAddr)
	if err == nil {
		return listener, nil
	}
	taken := c.cannotListen("health-addr", c.healthAddr, err)
	if !c.compat.active || c.given("health-addr") {
		return nil, taken
	}
	listener, err = listenAsOtherSidecar(ctx)
	if err != nil {
		c.log.Error("running without probes and metrics; whatever answers on the health port is not this sidecar", "error", taken)
		return nil, nil
	}
	c.log.Error("whatever answers on the health port is not this sidecar; give each sidecar its own --health-addr", "health", listener.Addr().String(), "error", taken)
	return listener, nil
}

// healthClient reaches the sidecar of these settings.
func (s *settings) healthClient() (healthz.Client, error) {
	if s.healthAddr == "" {
		return healthz.Client{}, fault.New(fault.BadConfig, "%s is off, so there is no sidecar to ask", s.origins["health-addr"])
	}
	host, port, _ := net.SplitHostPort(s.healthAddr)
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.IsUnspecified() {
		host = "127.0.0.1"
	} else if !addr.IsLoopback() {
		return healthz.Client{}, fault.New(fault.BadConfig, "%s is %q, but a sidecar answers its commands only on loopback", s.origins["health-addr"], s.healthAddr)
	}
	return healthz.Client{Address: net.JoinHostPort(host, port)}, nil
}
