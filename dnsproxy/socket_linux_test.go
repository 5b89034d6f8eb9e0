package dnsproxy

import (
	"log/slog"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestWildcardListenerRepliesFromTheAddressAsked(t *testing.T) {
	s := serve(t, Config{Addr: netip.MustParseAddrPort("0.0.0.0:0")})
	asked := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.53"), s.Addr().Port())
	ask(t, connect(t, "udp", asked), question("gateway.ziti.", dns.TypeA))
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestListenersOutliveALackOfDescriptors(t *testing.T) {
	logged := make(logLines, 8)
	s := listen(t, Config{Log: slog.New(slog.NewTextHandler(logged, nil))})
	udp, tcp := connect(t, "udp", s.Addr()), connect(t, "tcp", s.Addr())

	var usual syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	restore := func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }
	defer restore()
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: usual.Max}))
	run(t, s)
	select {
	case line := <-logged:
		if !strings.Contains(line, syscall.EMFILE.Error()) {
			t.Fatalf("logged %s", line)
		}
	case <-time.After(testTimeout):
		t.Fatal("accept did not fail")
	}
	ask(t, udp, question("gateway.ziti.", dns.TypeA))
	restore()
	ask(t, tcp, question("gateway.ziti.", dns.TypeA))
}
