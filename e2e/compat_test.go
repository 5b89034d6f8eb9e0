//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// newOldPod adds a pod that was written for the old image: it has a token, and none of our own variables.
func newOldPod(t *testing.T, c *harness.Cluster, spec cluster.PodSpec, roles ...string) *harness.Pod {
	t.Helper()
	spec.ResolvConf = "nameserver 127.0.0.1\nnameserver " + netip.MustParseAddrPort(c.Address(cluster.WorkloadDNS())).Addr().String() + "\n"
	pod := c.NewPod(t, harness.PodOptions{PodSpec: spec, Direct: true, Identity: testnet.Identity{Roles: roles}})
	pod.Unset("WORKLOAD_DNS_UPSTREAM")
	return pod
}

// expectNoDNS expects nothing to listen where the sidecar serves DNS by default.
func expectNoDNS(t *testing.T, pod *harness.Pod) {
	t.Helper()
	if conn, err := pod.DialContext(t.Context(), "tcp", "127.0.0.1:53"); err == nil {
		_ = conn.Close()
		t.Error("DNS is served")
	}
}

func TestOldCommandLinesIntercept(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{})
		words := strings.NewReplacer("DNS", c.Address(cluster.WorkloadDNS()), "FILE", pod.IdentityFile(), "DIR", pod.Volume)
		for _, line := range []string{ // the first one enrolls
			"tproxy --dnsUpstream udp://DNS",
			"run",
			"tproxy run",
			"--svcPollRate 1 -v",
			"tunnel tproxy --identity FILE --svcPollRate 1 --resolver udp://127.0.0.1:53 --dnsUpstream udp://DNS --dnsUpstream tcp://DNS",
			"tunnel run FILE",
			"run tunnel tproxy -i FILE",
			"tunnel --identity-dir DIR tproxy",
		} {
			t.Run(line, func(t *testing.T) {
				sidecar := startReady(t, pod, strings.Fields(words.Replace(line))...)
				pod.ExpectAnswer(t, "gateway.ziti:443")
				if got := pod.Resolve(t, cluster.PublicHost).String(); got != cluster.PublicIPv4 {
					t.Errorf("%s is at %s", cluster.PublicHost, got)
				}
				sidecar.Terminate(t)
			})
		}
	})
}

func TestOldFlagsTakeEffect(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{})
		sidecar := startReady(t, pod, "tproxy", "-r", "udp://127.0.0.2:5353", "-d", "100.100.0.1/24", "--dnsUnanswerable", "REFUSED",
			"--dnsUpstream", "udp://"+c.Address(cluster.WorkloadDNS()), "--log-formatter", "text",
			"--cli-agent=false", "--sdk-flow-control", "--default-connections", "2", "--diverter", "/absent")
		ask := func(name string) *dns.Msg {
			reply, _, err := (&dns.Client{Timeout: harness.WaitTimeout}).ExchangeWithConn(
				new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), &dns.Conn{Conn: pod.DialUDP(t, "127.0.0.2:5353")})
			check(t, err)
			return reply
		}

		expectNoDNS(t, pod)
		answer := ask("gateway.ziti").Answer
		if len(answer) != 1 || !strings.HasPrefix(dns.Field(answer[0], 1), "100.100.0.") {
			t.Fatalf("gateway.ziti is %v, want an address of the given range", answer)
		}
		pod.ExpectAnswer(t, net.JoinHostPort(dns.Field(answer[0], 1), "443"))
		c.Stop(cluster.WorkloadDNS())
		if reply := ask(cluster.PublicHost); reply.Rcode != dns.RcodeRefused {
			t.Errorf("with no upstream:\n%s", reply)
		}
		sidecar.AwaitOutput(t, "level=WARN", "--cli-agent", "--sdk-flow-control", "--default-connections", "--diverter")
		if warnings := strings.Count(sidecar.Output(), "no meaning here"); warnings != 1 {
			t.Errorf("%d warnings about the flags that do nothing, want one", warnings)
		}
		pod.Sidecar(t, "tproxy", "--resolver", "file:///etc/hosts").ExpectFailure(t, exitConfig, "bad_config", "--resolver")
	})
}

func TestOldProxyAndHostModesNeedNoPrivilege(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		unprivileged := cluster.PodSpec{Unprivileged: true}
		host, proxy := newOldPod(t, c, unprivileged, harness.Hosts), newOldPod(t, c, unprivileged, harness.Agents, "proxies")
		web := hostedAs("web", "host.v1", harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply("web"))))
		echo := hostedAs("echo", "host.v1", harness.Host("udp", host.EchoUDP(t, harness.AnyPort)))
		back := hostedAs("back", "host.v1", harness.Host("tcp", proxy.Serve(t, harness.AnyPort, harness.Reply("back"))))
		back.Binders = []string{"proxies"}
		delete(web.Configs, "intercept.v1")
		c.PutServices(t, web, echo, back)
		startReady(t, host, "host")
		startReady(t, proxy, "tunnel", "proxy", "web:8080", "echo:8080:udp", "back:8081:tcp")
		c.AwaitHosted(t, web, echo, back)

		expectReplies(t, proxy, map[string]string{"127.0.0.1:8080": "web", proxy.IPv4.String() + ":8080": "web", "127.0.0.1:8081": "back"})
		expectDatagramsBack(t, proxy.DialUDP(t, "127.0.0.1:8080"), 1, 2000)
		expectNoDNS(t, proxy)
		expectNoDNS(t, host)
	})
}

func TestProxyConfigOpensALocalPort(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		proxied := func(service testnet.Service, config string) testnet.Service {
			service.Configs["proxy.v1"] = config
			return service
		}
		c.PutServices(t,
			proxied(selfNaming(t, c, "local", harness.Intercept("tcp", "local.ziti", 80)), `{"port":8001,"protocols":["tcp"]}`),
			proxied(selfNaming(t, c, "bound", harness.Intercept("tcp", "bound.ziti", 80)), `{"port":8002,"protocols":["tcp"],"binding":"eth0"}`),
			proxied(harness.HostedByRouter("echo", harness.Intercept("udp", "echo.ziti", 7), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))),
				`{"port":8003,"protocols":["udp"],"binding":"127.0.0.3"}`))
		pod := newOldPod(t, c, cluster.PodSpec{})
		own := pod.IPv4.String()

		tproxy := startReady(t, pod, "tproxy", pollOften)
		expectReplies(t, pod, map[string]string{"127.0.0.1:8001": "local", "local.ziti:80": "local", own + ":8002": "bound"})
		expectTurnedAway(t, pod, own+":8001", "127.0.0.1:8002")
		expectDatagramsBack(t, pod.DialUDP(t, "127.0.0.3:8003"), 100)
		c.DeleteService(t, "bound")
		awaitListed(t, pod, "echo", "local")
		expectTurnedAway(t, pod, own+":8002")
		tproxy.Kill()

		startReady(t, pod, "proxy", "local:9001")
		expectReplies(t, pod, map[string]string{own + ":8001": "local"})
		expectTurnedAway(t, pod, "127.0.0.1:9001")
	})
}

func TestTheOldProxyTakesInterceptedNamesAndAddresses(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t, selfNaming(t, c, "low", harness.Intercept("tcp", "*.vendor.test", 80)), selfNaming(t, c, "high", harness.Intercept("tcp", "*.vendor.test", 8001)))
		pod := newOldPod(t, c, cluster.PodSpec{Unprivileged: true})
		own := pod.IPv4.String()
		startReady(t, pod, "proxy", "a.vendor.test:8001", "b.vendor.test:127.0.0.1:8002", "high:"+own+":8003")
		expectReplies(t, pod, map[string]string{own + ":8001": "high", "127.0.0.1:8002": "low", own + ":8003": "high"})
		expectTurnedAway(t, pod, own+":8002", "127.0.0.1:8003")
		pod.Sidecar(t, "wait", "a.vendor.test", "b.vendor.test:80", "high").ExpectExit(t, 0)
		pod.Sidecar(t, "wait", shortTimeout, "c.vendor.test").ExpectFailure(t, exitOverlay, "no_intercept")
	})
}

func TestWaitDoesNotSpeakForASecondProxyUnasked(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{Unprivileged: true})
		startReady(t, pod, "proxy", "gateway:8001")
		second := pod.Sidecar(t, "proxy", "late:8002", pollOften)
		second.AwaitOutput(t, `"level":"ERROR"`, "port_in_use")

		pod.Sidecar(t, "wait", shortTimeout).ExpectFailure(t, exitOverlay, "no_service", "late is required")
		pod.Sidecar(t, "wait", "--health-addr=:12496").ExpectExit(t, 0)
		c.AddService(t, "late", harness.Reply("late"))
		pod.Sidecar(t, "wait").ExpectExit(t, 0, "warning: several sidecars")
		pod.Sidecar(t, "status").ExpectExit(t, 0, "warning: several sidecars")
		expectReplies(t, pod, map[string]string{"127.0.0.1:8001": harness.Answer, "127.0.0.1:8002": "late"})

		second.Kill()
		if output := pod.Sidecar(t, "wait").ExpectExit(t, 0).Output(); strings.Contains(output, "warning") {
			t.Error(output)
		}
	})
}
