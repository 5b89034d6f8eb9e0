package underlay

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"strconv"

	"golang.org/x/net/proxy"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/httpconnect"
)

// proxyFor returns the proxy for a hop, or nil. Errors never quote its URL, which may hold a password.
func (d *Dialer) proxyFor(hop Hop) (*url.URL, error) {
	if d.config.Proxy == nil || hop.Kind == Router || hop.Via.Host != "" || hop.Via.Port != 0 {
		return nil, nil
	}
	chosen, err := d.config.Proxy(&url.URL{Scheme: "https", Host: hop.Target()})
	if err != nil || chosen != nil && (chosen.Hostname() == "" || proxyPort(chosen) == 0) {
		return nil, fault.New(fault.BadConfig, "HTTPS_PROXY is not a URL of the form http://host:port, https://host:port or socks5://host:port")
	}
	return chosen, nil
}

// proxyPort is 0 for a scheme or port that cannot be used.
func proxyPort(server *url.URL) uint16 {
	usual := map[string]uint16{"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}[server.Scheme]
	if usual == 0 || server.Port() == "" {
		return usual
	}
	port, err := strconv.ParseUint(server.Port(), 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// throughProxy turns a connection to a proxy into one to target. The caller closes socket on failure.
func throughProxy(ctx context.Context, socket net.Conn, server *url.URL, target string) (conn net.Conn, err error) {
	stop := context.AfterFunc(ctx, func() { closeConn(socket) })
	switch server.Scheme {
	case "http":
		conn, err = socket, httpconnect.Request(ctx, socket, server.User, target)
	case "https":
		conn = tls.Client(socket, &tls.Config{ServerName: server.Hostname()})
		err = httpconnect.Request(ctx, conn, server.User, target)
	default:
		var socks proxy.Dialer
		if socks, err = proxy.FromURL(server, connected{socket}); err == nil {
			conn, err = socks.Dial("tcp", target)
		}
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return conn, err
}

// connected hands the SOCKS client a connection that is already open.
type connected struct{ conn net.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }
