// Package host is the backend side of hosted services: it connects within their allow-lists, and checks their health.
package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/httpconnect"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// Dialer connects to backends.
type Dialer interface {
	// DialFrom returns a *net.TCPConn or a *net.UDPConn. The address is host:port, where the host may be a name.
	// A zero source means any.
	DialFrom(ctx context.Context, network, address string, source netip.AddrPort) (net.Conn, error)
}

// Accept connects to the backend that h and a dialer's appData select. It returns d's own connection, which the
// caller closes, and which outlives ctx. An error is a fault.BackendFailed whose text may be sent to the dialer.
func Accept(ctx context.Context, d Dialer, h service.Host, appData []byte) (net.Conn, error) {
	to, err := choose(h, appData)
	if err != nil {
		return nil, failure(fmt.Errorf("the host refused the dial: %w", err)).
			WithCheck("compare the service's intercept config with the allow-lists of its host config")
	}
	limited, cancel := context.WithTimeout(ctx, h.ConnectTimeout)
	defer cancel()
	conn, err := connect(limited, d, h.HTTPProxy, to)
	if err == nil {
		return conn, nil
	}
	if ctx.Err() == nil && timedOut(err) {
		err = fmt.Errorf("no answer within %s: %w", h.ConnectTimeout, err)
	}
	return nil, failure(fmt.Errorf("backend %s %s: %w", to.protocol, to.address, err)).
		WithCheck("the backend must be reachable from the hosting pod")
}

func connect(ctx context.Context, d Dialer, proxy string, to backend) (net.Conn, error) {
	if proxy == "" {
		return d.DialFrom(ctx, to.protocol.String(), to.address, to.source)
	}
	conn, err := dialThrough(ctx, d, proxy, to)
	if err != nil {
		return nil, fmt.Errorf("proxy %s: %w", proxy, err)
	}
	return conn, nil
}

// dialThrough returns a connection to proxy on which the next byte is the backend's first.
func dialThrough(ctx context.Context, d Dialer, proxy string, to backend) (net.Conn, error) {
	conn, err := d.DialFrom(ctx, service.TCP.String(), proxy, to.source)
	if err != nil {
		return nil, err
	}
	if err := httpconnect.Request(ctx, conn, nil, to.address); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func timedOut(err error) bool {
	cause, ok := errors.AsType[net.Error](err)
	return ok && cause.Timeout()
}

func failure(err error) *fault.Error {
	f := fault.New(fault.BackendFailed, "%w", err)
	f.Message = fault.Printable(f.Message)
	return f
}
