//go:build linux

package harness

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// Dial connects over TCP from inside the pod. The connection has a deadline of WaitTimeout, and is closed with the test.
func (p *Pod) Dial(t testing.TB, address string) *net.TCPConn {
	t.Helper()
	return p.dial(t, "tcp", address).(*net.TCPConn)
}

// DialUDP is Dial for UDP.
func (p *Pod) DialUDP(t testing.TB, address string) *net.UDPConn {
	t.Helper()
	return p.dial(t, "udp", address).(*net.UDPConn)
}

func (p *Pod) dial(t testing.TB, network, address string) net.Conn {
	t.Helper()
	ctx, cancel := timeoutContext()
	defer cancel()
	conn, err := p.DialContext(ctx, network, address)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(WaitTimeout)))
	return conn
}

// Resolve returns the address that the sidecar gives for a name.
func (p *Pod) Resolve(t testing.TB, name string) netip.Addr {
	t.Helper()
	ip, err := p.Lookup(t.Context(), name)
	must(t, err)
	return ip
}

// Query asks the sidecar one question, without EDNS, over "udp" or "tcp".
func (p *Pod) Query(t testing.TB, network, name string, kind uint16) *dns.Msg {
	t.Helper()
	reply, err := p.Exchange(t.Context(), network, new(dns.Msg).SetQuestion(dns.Fqdn(name), kind))
	must(t, err)
	return reply
}

// Answers makes one HTTP request to "host:port", and returns an error unless the reply's body is want.
func (p *Pod) Answers(address, want string) error {
	ctx, cancel := timeoutContext()
	defer cancel()
	_, body, err := p.Get(ctx, "http://"+address+"/")
	if err == nil && body != want {
		err = fmt.Errorf("%s answered %q, want %q", address, body, want)
	}
	return err
}

// ExpectAnswer fails the test unless the first request to "host:port" gets the gateway's Answer.
func (p *Pod) ExpectAnswer(t testing.TB, address string) {
	t.Helper()
	must(t, p.Answers(address, Answer))
}

// AwaitAnswer makes requests until one gets the reply want.
func (p *Pod) AwaitAnswer(t testing.TB, address, want string) {
	t.Helper()
	Eventually(t, "an answer from "+address, func() error { return p.Answers(address, want) })
}
