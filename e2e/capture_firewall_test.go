//go:build linux

package e2e

import (
	"encoding/binary"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// markRule is the advice for a firewall that drops captured packets.
const markRule = "iptables -I OUTPUT -m mark --mark 0x1040/0x1040 -j ACCEPT"

// setOutputFirewall gives the pod a firewall of its own, in place of the last one. It takes the other verdict than
// policy for the packets that match.
func setOutputFirewall(t *testing.T, pod *harness.Pod, policy nftables.ChainPolicy, matches ...[]expr.Any) {
	t.Helper()
	verdict := &expr.Verdict{Kind: expr.VerdictDrop}
	if policy == nftables.ChainPolicyDrop {
		verdict.Kind = expr.VerdictAccept
	}
	pod.Firewall(t, func(conn *nftables.Conn) {
		output := conn.AddChain(&nftables.Chain{
			Table: conn.AddTable(&nftables.Table{Name: "filter", Family: nftables.TableFamilyIPv4}), Name: "OUTPUT",
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter, Policy: &policy,
		})
		conn.FlushChain(output)
		for _, match := range matches {
			conn.AddRule(&nftables.Rule{Table: output.Table, Chain: output, Exprs: append(match, verdict)})
		}
	})
}

func packetsTo(prefix string) []expr.Any {
	network := netip.MustParsePrefix(prefix)
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: net.CIDRMask(network.Bits(), 32), Xor: make([]byte, 4)},
		&expr.Cmp{Register: 1, Data: network.Addr().AsSlice()},
	}
}

func packetsToPort(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
	}
}

func TestCaptureHeals(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		literal := c.Serve(t, cluster.PublicIPv4+":80", harness.Reply("around the overlay")).String()
		c.PutServices(t, selfNaming(t, c, "egress", harness.Intercept("tcp", cluster.PublicIPv4, 80)))
		pod := c.NewPod(t, harness.PodOptions{})
		container := pod.NewBridge(t, "docker0", 0).NewContainer(t)
		sidecar := pod.Up(t)
		repairs := func() float64 { return pod.Scrape(t).Value(t, "ziti_sidecar_capture_repairs_total") }
		expectCapture := func() {
			t.Helper()
			expectReplies(t, pod, map[string]string{literal: "egress", "gateway.ziti:80": harness.Answer})
			expectReplies(t, container, map[string]string{literal: "egress"})
			pod.AwaitProbe(t, "/readyz", http.StatusOK)
		}
		// The kernel may announce one change in several parts, and each part that comes late causes another repair.
		expectRepairAfter := func(damage func()) {
			t.Helper()
			before := repairs()
			damage()
			harness.Eventually(t, "a repair", func() error {
				if repairs() == before {
					return errors.New("none was counted")
				}
				return nil
			})
			expectCapture()
		}
		expectCapture()
		pod.AwaitMetric(t, "ziti_sidecar_capture_repairs_total", 0)
		expectRepairAfter(func() { pod.Firewall(t, (*nftables.Conn).FlushRuleset) })
		sidecar.AwaitOutput(t, "capture restored", "capture_lost", "nftables table")
		expectRepairAfter(func() {
			rule := netlink.NewRule()
			rule.Priority = 2496
			check(t, pod.Do(func() error { return netlink.RuleDel(rule) }))
		})
	})
}

func TestAFirewallThatLetsOnlyLoopbackAndTheHopsThrough(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		c.PutServices(t, selfNaming(t, c, "literal", harness.Intercept("tcp", "10.9.0.1", 80)),
			harness.HostedByRouter("udp", harness.Intercept("udp", "udp.ziti", 7), harness.Host("udp", c.EchoUDP(t, harness.AnyPort))))
		pod := c.NewPod(t, harness.PodOptions{})
		allowed := [][]expr.Any{harness.LeavesBy("lo"), packetsTo("198.51.100.0/24")}
		setOutputFirewall(t, pod, nftables.ChainPolicyDrop, allowed...)
		sidecar := pod.Up(t)
		pod.ExpectAnswer(t, "gateway.ziti:80")
		expectDatagramsBack(t, pod.DialUDP(t, "udp.ziti:7"), 100)
		pod.Sidecar(t, "wait", "gateway.ziti:80", "udp.ziti").ExpectExit(t, 0)

		sidecar.AwaitOutput(t, "literal addresses", markRule)
		pod.Sidecar(t, "wait", shortTimeout, "10.9.0.1:80").ExpectFailure(t, exitPod, "capture_blocked", markRule)
		mark := binary.NativeEndian.AppendUint32(nil, 0x1040)
		setOutputFirewall(t, pod, nftables.ChainPolicyDrop, append(allowed, []expr.Any{
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: mark, Xor: make([]byte, 4)},
			&expr.Cmp{Register: 1, Data: mark},
		})...)
		expectReplies(t, pod, map[string]string{"10.9.0.1:80": "literal"})
		harness.Eventually(t, "the end of the warning", func() error {
			if warnings := reportOf(t, pod).Capture.Warnings; len(warnings) > 0 {
				return errors.New(warnings[0])
			}
			return nil
		})
	})
}

func TestAFirewallThatBlocksThePoolIsNamed(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		running, idle := c.NewPod(t, harness.PodOptions{}), c.NewPod(t, harness.PodOptions{})
		running.Up(t)
		idle.Enroll(t)
		for _, pod := range []*harness.Pod{running, idle} {
			setOutputFirewall(t, pod, nftables.ChainPolicyAccept, packetsTo("100.64.0.0/10"))
		}
		expectDoctor(t, idle, exitPod, nil, doctorFails("capture", "capture_blocked", markRule))
		idle.Sidecar(t, "run").ExpectFailure(t, exitPod, "capture_blocked", markRule)
		running.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "capture_blocked")
		expectDoctor(t, running, exitPod, nil, doctorFails("capture", "capture_blocked", markRule))

		setOutputFirewall(t, running, nftables.ChainPolicyAccept)
		running.Sidecar(t, "wait", "gateway.ziti").ExpectExit(t, 0)
	})
}

func TestWaitAndDoctorTakeTheApplicationsPath(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		c.AddGateway(t)
		pod.Up(t)
		pod.Sidecar(t, "wait", "gateway.ziti:443").ExpectExit(t, 0)
		if report := reportOf(t, pod); report.Services[0].Dials+report.Unmatched.Dials != 0 {
			t.Errorf("the test connection was counted: %+v", report)
		}
		broken := func(reason, text string) {
			t.Helper()
			wait := pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti:443")
			expectDoctor(t, pod, exitPod, []string{"gateway.ziti:443"}, doctorFails("target", reason, text))
			wait.ExpectFailure(t, exitPod, reason, text)
		}
		gateway := pod.Resolve(t, "gateway.ziti").String()
		setOutputFirewall(t, pod, nftables.ChainPolicyAccept, packetsTo(gateway+"/32"))
		broken("capture_blocked", gateway+":443")
		setOutputFirewall(t, pod, nftables.ChainPolicyAccept, slices.Concat(packetsTo("127.0.0.1/32"), packetsToPort(53)))
		broken("resolver_failed", "127.0.0.1:53")
		setOutputFirewall(t, pod, nftables.ChainPolicyAccept)
		pod.Container.Files["/etc/hosts"] = pod.WriteFile(t, "hosts", cluster.PublicIPv4+" gateway.ziti\n")
		broken("resolver_bypassed", cluster.PublicIPv4)
	})
}

func TestAPortThatListenCannotTakeIsNamed(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, captureModes()["listen"])
		pod.Enroll(t)
		application := pod.Listen(t, "0.0.0.0:443")
		pod.Sidecar(t, "doctor", "gateway.ziti:443").ExpectExit(t, exitPod, "[port_in_use]", ":443")
		pod.Sidecar(t, "run")
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "port_in_use")
		pod.Sidecar(t, "doctor").ExpectExit(t, exitPod, "[port_in_use]", ":443")
		pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti:443").ExpectFailure(t, exitPod, "port_in_use", ":443")
		pod.ExpectAnswer(t, "gateway.ziti:80")

		check(t, application.Close())
		pod.Sidecar(t, "wait", "gateway.ziti:443").ExpectExit(t, 0)
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func TestFailClosedDecidesWhetherTheRulesOutliveACleanExit(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		leavesRules := func(want bool, args ...string) {
			t.Helper()
			startReady(t, pod, args...).Terminate(t)
			pod.Firewall(t, func(conn *nftables.Conn) {
				tables, err := conn.ListTables()
				if err != nil || (len(tables) > 0) != want {
					t.Errorf("%q left %d tables: %v", args, len(tables), err)
				}
			})
		}
		leavesRules(true, "run")
		leavesRules(false, "run", "--fail-closed=false")
		pod.Unset("KUBERNETES_SERVICE_HOST")
		leavesRules(true, "run", "--fail-closed")
		leavesRules(false, "run")
	})
}
