//go:build linux

package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	// nameserver is where a pod's sidecar answers.
	nameserver = "127.0.0.1"
	// dnsTimeout is what glibc waits in all, over its two attempts.
	dnsTimeout = 10 * time.Second
)

// DialContext connects as an application in the pod does. A name is looked up at 127.0.0.1, with no search list.
func (p *Pod) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		ip, err = p.Lookup(ctx, host)
		if err != nil {
			return nil, err
		}
	}
	err = p.Do(func() (err error) {
		// For one address, the socket is made on the calling thread.
		conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip.String(), port))
		return err
	})
	return conn, err
}

// Exchange puts a query to the pod's nameserver, over "udp" or "tcp".
func (p *Pod) Exchange(ctx context.Context, network string, query *dns.Msg) (*dns.Msg, error) {
	return p.exchangeWith(ctx, network, nameserver, query)
}

func (p *Pod) exchangeWith(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	conn, err := p.DialContext(ctx, network, net.JoinHostPort(server, "53"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: dnsTimeout}).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return reply, err
}

// Lookup returns a name's first IPv4 address.
func (p *Pod) Lookup(ctx context.Context, name string) (netip.Addr, error) {
	return p.LookupAt(ctx, "udp", nameserver, name)
}

// LookupAt is Lookup with the nameserver at the IP address server, over "udp" or "tcp".
func (p *Pod) LookupAt(ctx context.Context, network, server, name string) (netip.Addr, error) {
	reply, err := p.exchangeWith(ctx, network, server, new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("look up %s: %w", name, err)
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok {
			ip, _ := netip.AddrFromSlice(a.A.To4())
			return ip, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("look up %s: no address (%s)", name, dns.RcodeToString[reply.Rcode])
}

// Get fetches a URL from inside the pod, on a new connection.
func (p *Pod) Get(ctx context.Context, url string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		// The transport would let a dial outlive its request.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return p.DialContext(ctx, network, address)
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}
