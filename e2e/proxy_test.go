//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/httpconnect"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

const proxyAddress = "127.0.0.1:18080"

func proxyFlags(more ...string) []string {
	return append([]string{"--capture=none", "--proxy-addr=" + proxyAddress}, more...)
}

// newProxyPod adds a pod with no capability, whose resolv.conf does not name the sidecar.
func newProxyPod(t *testing.T, c *harness.Cluster) *harness.Pod {
	t.Helper()
	nameserver, _, _ := net.SplitHostPort(c.Address(cluster.WorkloadDNS()))
	return c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true, ResolvConf: "nameserver " + nameserver + "\n"}})
}

// servePublic starts a server outside the overlay that replies "direct", and returns its name and port.
func servePublic(t *testing.T, c *harness.Cluster) string {
	t.Helper()
	return fmt.Sprint(cluster.PublicHost, ":", c.Serve(t, cluster.PublicIPv4+":0", harness.Reply("direct")).Port())
}

func expectStdout(t *testing.T, process *harness.Process, want string) {
	t.Helper()
	if got := process.ExpectExit(t, 0).Stdout(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// expectThroughProxy has curl fetch each host with an HTTP proxy request, with CONNECT and with SOCKS5.
func expectThroughProxy(t *testing.T, pod *harness.Pod, replies map[string]string) {
	t.Helper()
	for host, want := range replies {
		for _, way := range [][]string{{"-x", proxyAddress}, {"-px", proxyAddress}, {"--socks5-hostname", proxyAddress}} {
			expectStdout(t, pod.Exec(t, needProgram(t, "curl"), "-sS", way[0], way[1], "http://"+host+"/"), want)
		}
	}
}

func expectProxyRefusal(t *testing.T, pod *harness.Pod, proxy, host, status, reason string) {
	t.Helper()
	pod.Exec(t, needProgram(t, "curl"), "-sSi", "-x", proxy, "http://"+host+"/").ExpectExit(t, 0, "HTTP/1.1 "+status, "["+reason+"]")
}

func connectThroughProxy(t *testing.T, pod *harness.Pod, address string) *net.TCPConn {
	t.Helper()
	conn := pod.Dial(t, proxyAddress)
	check(t, httpconnect.Request(t.Context(), conn, nil, address))
	return conn
}

func TestTheProxyMatchesWithTheWholeTable(t *testing.T) {
	pods := captureModes()
	pods["none"] = harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true}, Env: map[string]string{"ZITI_SIDECAR_CAPTURE": "none"}}
	for mode, options := range pods {
		t.Run(mode, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
				c.PutServices(t, selfNaming(t, c, "wild", harness.Intercept("tcp", "*.vendor.test,198.18.0.0/24", 80)),
					selfNaming(t, c, "literal", harness.Intercept("tcp", cluster.PublicIPv4, 81)),
					harness.HostedByNobody("orphan", harness.Intercept("tcp", "orphan.ziti", 80)))
				outside, pod := servePublic(t, c), c.NewPod(t, options)
				pod.Up(t, "--proxy-addr="+proxyAddress, "--service-poll-rate=5m")

				expectThroughProxy(t, pod, map[string]string{"a.B.vendor.test": "wild", "198.18.0.7": "wild", cluster.PublicHost + ":81": "literal", outside: "direct"})
				expectProxyRefusal(t, pod, proxyAddress, "orphan.ziti", "503", "no_host")
				expectProxyRefusal(t, pod, proxyAddress, "a.vendor.test:81", "403", "wrong_port")
				expectProxyRefusal(t, pod, proxyAddress, "unknown.ziti", "502", "no_service")
				if c.WorkloadZone().Asked("unknown.ziti") || c.WorkloadZone().Asked("a.vendor.test") {
					t.Error("a name of the overlay was sent to the upstream")
				}
				awaitMetrics(t, pod, harness.Scraped{`dials_total{result="ok",service="wild"}`: 6})
				pod.Sidecar(t, "wait", "a.vendor.test:80", "198.18.0.7:80").ExpectExit(t, 0)

				c.PutServices(t, selfNaming(t, c, "new", harness.Intercept("tcp", "new.example.test", 80)))
				expectThroughProxy(t, pod, map[string]string{"new.example.test": "new"})
			})
		})
	}
}

func TestAProxyThatOthersCanReachGivesThemOnlyTheOverlay(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		outside, pod := servePublic(t, c), newProxyPod(t, c)
		local, own := pod.Serve(t, harness.AnyPort, harness.Reply("local")).String(), pod.IPv4.String()+":18080"
		sidecar := pod.Up(t, "--capture=none", "--proxy-addr=0.0.0.0:18080")
		expectThroughProxy(t, pod, map[string]string{"gateway.ziti": harness.Answer})
		expectProxyRefusal(t, pod, proxyAddress, outside, "403", "no_intercept")
		expectNoDNS(t, pod)
		sidecar.Terminate(t)

		startReady(t, pod, "run", "--capture=none", "--proxy-addr=0.0.0.0:18080", "--proxy-unmatched=direct")
		expectThroughProxy(t, pod, map[string]string{outside: "direct", local: "local"})
		expectStdout(t, pod.Exec(t, needProgram(t, "curl"), "-sS", "-x", own, "http://"+outside+"/"), "direct")
		expectProxyRefusal(t, pod, own, local, "403", "no_intercept")
	})
}

func TestTheSidecarLogsInAlthoughHTTPSProxyNamesItself(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{Unprivileged: true}) // with no override of the controller's address, which skips any proxy
		pod.Env["HTTPS_PROXY"], pod.Env["ZITI_SIDECAR_PROXY_ADDR"] = "http://"+proxyAddress, proxyAddress
		pod.Up(t, "--capture=none")
		expectThroughProxy(t, pod, map[string]string{"gateway.ziti": harness.Answer})
	})
}

func TestProxiedStreamsAreWholeOrResetAndDrain(t *testing.T) {
	const size = 8 << 20
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		afterUpload := func(conn *net.TCPConn) {
			got, err := receiveStream(conn, 0)
			if got == size && err == nil {
				_, _ = io.CopyN(conn, streamPattern(), size)
			}
		}
		c.AddService(t, "bulk", afterUpload)
		c.AddService(t, "events", func(conn *net.TCPConn) {
			_, _ = http.ReadRequest(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
			neverReply(conn)
		})
		outside, pod := c.Serve(t, cluster.PublicIPv4+":0", afterUpload).String(), newProxyPod(t, c)
		sidecar := pod.Up(t, proxyFlags(pollOften)...)

		events := pod.Dial(t, proxyAddress)
		_, err := io.WriteString(events, "GET http://events.ziti/ HTTP/1.0\r\n\r\n")
		check(t, err)
		for lines := bufio.NewScanner(events); lines.Text() != "data: first"; {
			if !lines.Scan() {
				t.Fatal("no event arrived: ", lines.Err())
			}
		}
		tunnelled := connectThroughProxy(t, pod, "events.ziti:80")
		c.DeleteService(t, "events")
		expectStreamReset(t, "plain HTTP", events)
		expectStreamReset(t, "CONNECT", tunnelled)

		streams := []*net.TCPConn{connectThroughProxy(t, pod, "bulk.ziti:80"), connectThroughProxy(t, pod, outside)}
		if listed := fmt.Sprint(reportOf(t, pod).Connections); !strings.Contains(listed, "bulk.ziti:80") || !strings.Contains(listed, "(direct)") {
			t.Errorf("status lists %s", listed)
		}
		sidecar.Send(t, syscall.SIGTERM)
		sidecar.AwaitOutput(t, "draining")
		for _, conn := range streams { // the direct one is last, and holds up the drain by itself
			_, err := io.CopyN(conn, streamPattern(), size)
			check(t, err)
			check(t, conn.CloseWrite())
			expectStreamWhole(t, conn, size, 0)
		}
		sidecar.ExpectExit(t, 0)
	})
}

func TestForwardsLeadToNamesAndServices(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		bare := selfNaming(t, c, "bare", "")
		delete(bare.Configs, "intercept.v1")
		c.PutServices(t, bare, selfNaming(t, c, "wild", harness.Intercept("tcp", "*.vendor.test", 80)),
			harness.HostedByRouter("echo", harness.Intercept("udp", "echo.ziti", 7), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		pod := newProxyPod(t, c)
		own := pod.IPv4.String()
		pod.Up(t, "--capture=none", pollOften, "--forward=8001=a.vendor.test:80", "--forward="+own+":8002=bare:80", "--forward=8003=echo.ziti:7/udp")

		expectReplies(t, pod, map[string]string{"127.0.0.1:8001": "wild", own + ":8002": "bare"})
		expectDatagramsBack(t, pod.DialUDP(t, "127.0.0.1:8003"), 1, 2000)
		expectTurnedAway(t, pod, own+":8001", "127.0.0.1:8002")
		pod.Sidecar(t, "wait", "a.vendor.test:80", "bare", "echo.ziti:7").ExpectExit(t, 0)
		pod.Sidecar(t, "wait", shortTimeout, "b.vendor.test:80").ExpectFailure(t, exitOverlay, "no_intercept", "--forward")
		pod.Sidecar(t, "run", "--capture=none", "--health-addr=off", "--forward=8001=bare:80").ExpectFailure(t, exitPod, "port_in_use", "--forward")

		c.DeleteService(t, "bare")
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "bare:80 is required")
		expectTurnedAway(t, pod, own+":8002")
	})
}

func TestWaitAndDoctorProveTheProxysPath(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newProxyPod(t, c)
		pod.Env["ZITI_SIDECAR_CAPTURE"], pod.Env["ZITI_SIDECAR_PROXY_ADDR"], pod.Env["ZITI_RESOLV_CONF"] = "none", proxyAddress, "/absent"
		pod.Enroll(t)
		squatter := pod.Listen(t, proxyAddress)
		pod.Sidecar(t, "doctor").ExpectExit(t, exitPod, "port_in_use", proxyAddress)
		check(t, squatter.Close())

		startReady(t, pod, "run")
		pod.Sidecar(t, "wait", "gateway.ziti:443").ExpectExit(t, 0)
		pod.Sidecar(t, "doctor", "gateway.ziti:443").ExpectExit(t, 0, "reached its proxy")

		blockLocalPort(t, pod, 18080)
		pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti:443").ExpectExit(t, exitPod, proxyAddress)
		pod.Sidecar(t, "doctor", "gateway.ziti:443").ExpectExit(t, exitPod, proxyAddress)
	})
}

// blockLocalPort has the pod refuse TCP to a port, as its own firewall might.
func blockLocalPort(t *testing.T, pod *harness.Pod, port uint16) {
	t.Helper()
	pod.Firewall(t, func(conn *nftables.Conn) {
		input := conn.AddChain(&nftables.Chain{
			Table: conn.AddTable(&nftables.Table{Name: "blocked", Family: nftables.TableFamilyINet}), Name: "input",
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
		})
		tcp := []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_TCP}}}
		reject := []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
		conn.AddRule(&nftables.Rule{Table: input.Table, Chain: input, Exprs: slices.Concat(tcp, packetsToPort(port), reject)})
	})
}
