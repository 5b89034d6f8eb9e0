package control

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/openziti/edge-api/rest_model"

	"syscall"

	"github.com/ziti-sidecar/ziti-sidecar/internal/edgeapi"
	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/rawio"
	"github.com/ziti-sidecar/ziti-sidecar/internal/sockopt"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
)

const (
	// FirstDial bounds the first attempt to connect to a controller or router, so that one which drops packets is
	// reported early. Later attempts get the dialer's full timeout.
	FirstDial = 2 * time.Second
	// requestTimeout covers a page of 500 services from a busy controller.
	requestTimeout = 15 * time.Second
	// ackTimeout is how long a request may go unacknowledged by TCP. A new connection notices a healed network
	// sooner than TCP's own backoff would.
	ackTimeout = 2 * time.Second
)

// controller is one member of the cluster, and our connection to it.
type controller struct {
	// address is its client API as this pod reaches it.
	address   *url.URL
	hop       underlay.Hop
	log       *slog.Logger
	transport *http.Transport
	http      *http.Client

	dialled atomic.Bool
	peer    atomic.Pointer[net.Addr]
	info    atomic.Pointer[serverInfo] // nil until it has answered
	busy    atomic.Pointer[busy]
	// clockOffset is how far its clock is ahead of ours, to within a second.
	clockOffset atomic.Int64
}

// serverInfo is a controller's answer to GET /version.
type serverInfo struct {
	api     *url.URL // the client API, on the port that it advertises
	oidc    bool
	version string
}

func (c *Client) newController(address *url.URL, origin string) *controller {
	made := &controller{address: address, log: c.config.Log, hop: underlay.Hop{
		Kind: underlay.Controller, Host: address.Hostname(), Port: identity.Port(address), Origin: origin,
		Via: c.config.Via, Demand: c.config.Demand, Log: c.config.Log,
		UnderTLS: rawio.Wrap, // or the reply to each poll would wake Go's monitor thread several times
	}}
	config := &tls.Config{
		RootCAs: c.Identity.Roots, NextProtos: []string{"h2", "http/1.1"},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Identity.Certificate, nil },
	}
	made.transport = &http.Transport{
		ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute, MaxConnsPerHost: 8, MaxIdleConnsPerHost: 8,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return made.dial(ctx, c.config.Dialer, config)
		},
	}
	made.http = &http.Client{Transport: made, Timeout: requestTimeout, CheckRedirect: made.checkRedirect}
	return made
}

// greet asks for the controller's version, advertised port and kinds of login.
func (c *controller) greet(ctx context.Context) error {
	var version rest_model.Version
	if _, err := c.call(ctx, edgeapi.Request{Path: "/version"}, &version); err != nil {
		if answered(err) && !Unreachable(err) { // every controller answers this request
			return c.badAnswer(err).WithCheck("that %s is the client API of an OpenZiti controller", c.address)
		}
		return err
	}
	oidc := slices.Contains(version.Capabilities, string(rest_model.CapabilitiesOIDCAUTH))
	advertised := version.APIVersions["edge-client"]["v1"].APIBaseUrls
	if urls := version.APIVersions["edge-oidc"]["v1"].APIBaseUrls; oidc && len(urls) > 0 {
		advertised = urls
	}
	c.info.Store(&serverInfo{api: identity.WithPort(c.address, advertisedPort(c.address, advertised)), oidc: oidc, version: version.Version})
	return nil
}

// api is the URL to send requests to.
func (c *controller) api() *url.URL {
	if info := c.info.Load(); info != nil {
		return info.api
	}
	return c.address
}

// dial connects to c.hop, whatever address the request has.
func (c *controller) dial(ctx context.Context, dialer Dialer, config *tls.Config) (net.Conn, error) {
	if !c.dialled.Swap(true) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, FirstDial)
		defer cancel()
	}
	began := time.Now()
	conn, err := dialer.DialTLS(ctx, c.hop, config)
	if err != nil {
		return nil, err
	}
	if socket, ok := conn.NetConn().(syscall.Conn); ok {
		_ = sockopt.Set(socket, sockopt.UserTimeout(ackTimeout+min(time.Since(began), ackTimeout))) // else requestTimeout still holds
	}
	c.peer.Store(new(conn.RemoteAddr()))
	return conn, nil
}

func (c *controller) remote() net.Addr {
	if peer := c.peer.Load(); peer != nil {
		return *peer
	}
	return nil
}

// checkRedirect follows the controller's redirects to itself, and no others. It does not fetch the login page,
// since all that we need of it is the request's id in its address.
func (c *controller) checkRedirect(next *http.Request, past []*http.Request) error {
	toItself := next.URL.Scheme == "https" && strings.EqualFold(next.URL.Hostname(), c.hop.Host)
	if !toItself || len(past) > 5 || next.URL.Query().Has(authRequestParam) {
		return http.ErrUseLastResponse
	}
	return nil
}

// advertisedPort picks the port for the Host header: that of api if it is advertised, else one advertised with its name,
// else any.
func advertisedPort(api *url.URL, advertised []string) uint16 {
	port, best := identity.Port(api), 0
	for _, text := range advertised {
		candidate, err := identity.ParseAPI(text)
		if err != nil {
			continue
		}
		score := 1
		if identity.Port(candidate) == identity.Port(api) {
			score++
		}
		if strings.EqualFold(candidate.Hostname(), api.Hostname()) {
			score += 2
		}
		if score > best {
			port, best = identity.Port(candidate), score
		}
	}
	return port
}
