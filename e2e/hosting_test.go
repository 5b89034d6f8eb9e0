//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/stock"
)

// hostedAs describes a service at NAME.ziti:80 that a pod hosts with a config of the given type.
func hostedAs(name, kind, config string) testnet.Service {
	service := harness.HostedByNobody(name, harness.Intercept("tcp", name+".ziti", 80))
	service.Configs[kind], service.Binders = config, []string{harness.Hosts}
	return service
}

// terminatorList writes a host.v2.
func terminatorList(hosts ...string) string {
	return `{"terminators":[` + strings.Join(hosts, ",") + `]}`
}

// expectHostError expects the last error that host has for a service to mention text.
func expectHostError(t *testing.T, host *harness.Pod, name, text string) {
	t.Helper()
	for _, service := range reportOf(t, host).Services {
		if service.Name == name && service.LastError != nil && strings.Contains(service.LastError.Message, text) {
			return
		}
	}
	t.Errorf("the host has no error with %q for %s:\n%s", text, name, host.Sidecar(t, "status").ExpectExit(t, 0).Stdout())
}

// behindProxy writes a host.v1 that dials through an HTTP proxy, which handler plays.
func behindProxy(t *testing.T, host *harness.Pod, handler harness.Handler) string {
	t.Helper()
	return fmt.Sprintf(`{"protocol":"tcp","forwardAddress":true,"allowedAddresses":["*.ziti"],"port":80,"proxy":{"type":"http","address":"%s"}}`,
		host.Serve(t, harness.AnyPort, handler))
}

// neverReply is a proxy that leaves each dial waiting.
func neverReply(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) }

func TestHostingByEachTypeOfConfig(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		backend := func(reply string) string {
			return harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply(reply)))
		}
		legacy := fmt.Sprintf(`{"hostname":"localhost","port":%d}`, host.Serve(t, harness.AnyPort, harness.Reply("legacy")).Port())
		v1, v2 := hostedAs("v1", "host.v1", backend("v1")), hostedAs("v2", "host.v2", terminatorList(backend("v2")))
		v1.Configs["ziti-tunneler-server.v1"], v2.Configs["host.v1"] = legacy, backend("the older config")
		plain := hostedAs("plain", "host.v1", backend("plain"))
		plain.Plaintext = true
		c.Serve(t, cluster.PublicIPv4+":80", harness.Reply("by name"))
		pod := hostAndDial(t, c, host, v1, v2, plain, hostedAs("legacy", "ziti-tunneler-server.v1", legacy),
			hostedAs("named", "host.v1", `{"protocol":"tcp","address":"`+cluster.PublicHost+`","port":80}`),
			hostedAs("down", "host.v1", `{"protocol":"tcp","address":"127.0.0.1","port":1}`))

		expectReplies(t, pod, map[string]string{
			"v1.ziti:80": "v1", "v2.ziti:80": "v2", "legacy.ziti:80": "legacy", "plain.ziti:80": "plain", "named.ziti:80": "by name",
		})
		expectTurnedAway(t, pod, "down.ziti:80")
		expectHostError(t, host, "down", "refused")

		v1.Binders = nil
		c.PutServices(t, v1)
		awaitCostPrecedence(t, c, "v1")
		v1.Binders = []string{harness.Hosts}
		c.PutServices(t, v1)
		pod.AwaitAnswer(t, "v1.ziti:80", "v1")
	})
}

func TestHostingLocalhostTriesBothLoopbacks(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{IPv6: true})
		host.Serve(t, "127.0.0.1:8004", harness.Reply("four"))
		host.Serve(t, "[::1]:8006", harness.Reply("six"))
		pod := hostAndDial(t, c, host,
			hostedAs("four", "host.v1", `{"protocol":"tcp","address":"localhost","port":8004}`),
			hostedAs("six", "host.v1", `{"protocol":"tcp","address":"localhost","port":8006}`))
		expectReplies(t, pod, map[string]string{"four.ziti:80": "four", "six.ziti:80": "six"})
	})
}

func TestHostingForwardsOnlyWithinItsAllowLists(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		// Every target has a backend, so that only the host's refusal can turn a request away.
		for _, address := range []string{"192.0.2.1:80", "192.0.2.1:81", "192.0.2.1:82", "192.0.2.5:80", "192.0.2.21:80", "192.0.2.37:80", "192.0.2.200:80"} {
			c.Serve(t, address, harness.Reply(address))
		}
		for _, name := range []string{"exact.test", "a.b.allowed.test", "allowed.test", "notallowed.test"} {
			check(t, c.WorkloadZone().Set(name, "A 192.0.2.1"))
		}
		c.EchoUDP(t, "192.0.2.1:80")
		forward := func(name, addresses, protocols string) testnet.Service {
			return harness.HostedByPod(name, harness.Intercept("tcp,udp", addresses, 80, 81, 82), `{
				"forwardProtocol":true,"allowedProtocols":[`+protocols+`],"forwardPort":true,"allowedPortRanges":[{"low":80,"high":81}],
				"forwardAddress":true,"allowedAddresses":["exact.test","*.allowed.test","192.0.2.0/28","10.8.0.0/24"],
				"forwardAddressTranslations":[{"from":"10.8.0.0","to":"192.0.2.0","prefixLength":24},{"from":"10.8.0.16","to":"192.0.2.32","prefixLength":28}]}`)
		}
		host := newHostingPod(t, c, cluster.PodSpec{})
		pod := hostAndDial(t, c, host,
			forward("egress", "exact.test,*.allowed.test,allowed.test,notallowed.test,192.0.2.0/24,10.8.0.0/24", `"tcp","udp"`),
			forward("udp-only", "192.0.2.1", `"udp"`))

		expectReplies(t, pod, map[string]string{
			"exact.test:80": "192.0.2.1:80", "a.b.allowed.test:81": "192.0.2.1:81", "192.0.2.5:80": "192.0.2.5:80",
			"10.8.0.200:80": "192.0.2.200:80", "10.8.0.21:80": "192.0.2.37:80",
		})
		expectDatagramsBack(t, pod.DialUDP(t, "a.b.allowed.test:80"), 100)
		expectDatagramsBack(t, pod.DialUDP(t, "192.0.2.1:80"), 100)
		expectTurnedAway(t, pod, "allowed.test:80", "notallowed.test:80", "192.0.2.200:80")
		expectHostError(t, host, "egress", "allowedAddresses")
		expectTurnedAway(t, pod, "exact.test:82")
		expectHostError(t, host, "egress", "allowedPortRanges")
		expectTurnedAway(t, pod, "192.0.2.1:80")
		expectHostError(t, host, "udp-only", "allowedProtocols")
	})
}

func TestHostingThroughAnHTTPProxy(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		config := behindProxy(t, host, func(conn *net.TCPConn) {
			request, err := http.ReadRequest(bufio.NewReader(conn))
			if err != nil || request.Method != http.MethodConnect || request.Host == "denied.behind.ziti:80" {
				_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
				return
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			harness.Reply("through to " + request.Host)(conn)
		})
		pod := hostAndDial(t, c, host, harness.HostedByPod("proxied", harness.Intercept("tcp", "*.behind.ziti", 80), config))

		check(t, pod.Answers("db.behind.ziti:80", "through to db.behind.ziti:80"))
		expectTurnedAway(t, pod, "denied.behind.ziti:80")
		expectHostError(t, host, "proxied", "403")
	})
}

// A real router adds a worker only as it takes up a dial, so later dials may queue there and never reach the host.
func TestHostingDialsBackendsConcurrently(t *testing.T) {
	harness.Run(t, harness.Options{NeedsTestnet: "a router that passes on each dial at once"}, func(t *testing.T, c *harness.Cluster) {
		// The proxy lets no dial through until all have reached it, which dials in turn never would.
		const dials = 8
		host, arrived, all := newHostingPod(t, c, cluster.PodSpec{}), make(chan struct{}, 10*dials), make(chan struct{})
		config := behindProxy(t, host, func(conn *net.TCPConn) {
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				arrived <- struct{}{}
				<-all
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				harness.Echo(conn)
			}
		})
		pod := hostAndDial(t, c, host, hostedAs("gated", "host.v1", config))
		var conns []net.Conn
		for range dials {
			conns = append(conns, pod.Dial(t, "gated.ziti:80"))
		}
		for range dials {
			harness.Receive(t, "a dial at the proxy", arrived)
		}
		close(all)
		for _, conn := range conns {
			expectStillEchoing(t, conn)
		}
	})
}

func TestBadAppDataRejectsOnlyThatDial(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		host.Serve(t, "127.0.0.1:80", harness.Echo)
		pod := hostAndDial(t, c, host, hostedAs("echo", "host.v1",
			`{"protocol":"tcp","address":"127.0.0.1","forwardPort":true,"allowedPortRanges":[{"low":80,"high":80}]}`))
		open := pod.Dial(t, "echo.ziti:80")
		expectStillEchoing(t, open)

		dialer := stock.Join(t, c.AddIdentity(t, testnet.Identity{Name: "sdk", Roles: []string{harness.Agents}}).Token)
		for _, appData := range []string{
			"", "not JSON", `["80"]`, `{"dst_port":80}`, `{"dst_port":"65616"}`, `{"dst_port":"80","source_addr":"nowhere"}`, `{"dst_port":"80","connType":"l2"}`,
		} {
			if conn, err := stock.Dial(dialer, "echo", false, appData); err == nil {
				_ = conn.Close()
				t.Errorf("the host took a dial with %q", appData)
			} else if !strings.Contains(err.Error(), "the host refused the dial") {
				t.Errorf("the dial with %q failed for another reason: %v", appData, err)
			}
		}
		good, err := stock.Dial(dialer, "echo", false, `{"dst_port":"80","unknown":{"is":["ignored"]}}`)
		check(t, err)
		defer good.Close()
		expectStillEchoing(t, good)
		expectStillEchoing(t, open)
		expectStillEchoing(t, pod.Dial(t, "echo.ziti:80"))
	})
}

func TestATerminatorThatTheControllerLosesComesBack(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		c.DeleteTerminators(t, streamBySidecar)
		r.hosting.AwaitOutput(t, "the controller has lost our terminator")
		r.await(t)
		expectStreamsIntact(t, open...)
		if harness.ZitiMajor() != 1 {
			r.host.Sidecar(t, "status", "--connections", "--json").ExpectExit(t, 0, `"dialer": "pod-`)
		}
	})
}
