//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestALiteralAddressInsideThePool(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		c.PutServices(t, selfNaming(t, c, "literal", harness.Intercept("tcp", "100.64.7.7,100.100.0.0/24", 80)),
			selfNaming(t, c, "wide", harness.Intercept("tcp", "100.0.0.0/8", 80)))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		expectReplies(t, pod, map[string]string{"100.64.7.7:80": "literal", "100.100.0.9:80": "literal", "100.1.0.1:80": "wide", "gateway.ziti:80": harness.Answer})
		expectTurnedAway(t, pod, "100.64.7.8:80", "100.64.7.7:81")
		pod.Sidecar(t, "wait", "100.64.7.7:80").ExpectExit(t, 0)
	})
}

// While a dialer appears from an address, the host must still reach whatever has that address.
func TestASourceIPHidesNeitherAnInterceptNorAHop(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const intercepted = "192.0.2.44"
		host := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{harness.Agents, harness.Hosts}}})
		backend := withFields(harness.Host("tcp", host.Serve(t, harness.AnyPort, tellPeer)), `"allowedSourceAddresses":["0.0.0.0/0"]`)
		sources := []string{intercepted, "198.51.100.30", "198.51.100.40", "198.51.100.53"} // and the ingress, the router and DNS
		services := []testnet.Service{selfNaming(t, c, "back", harness.Intercept("tcp", intercepted, 80))}
		for i, source := range sources {
			name := fmt.Sprint("from", i)
			services = append(services, harness.HostedByPod(name, withFields(harness.Intercept("tcp", name+".ziti", 80), fmt.Sprintf(`"sourceIp":%q`, source)), backend))
		}
		pod := hostAndDial(t, c, host, services...)

		for i, source := range sources {
			peer, err := io.ReadAll(pod.Dial(t, fmt.Sprint("from", i, ".ziti:80")))
			if err != nil || !strings.HasPrefix(string(peer), source+":") {
				t.Errorf("the backend's peer is %q, want %s: %v", peer, source, err)
			}
		}
		expectReplies(t, host, map[string]string{intercepted + ":80": "back"})
		host.Resolve(t, cluster.PublicHost)
		expectDoctor(t, host, 0, nil) // which makes new connections to every hop
	})
}

func TestEnrollKeepsTheTokenFromSettingsThatWouldStopRun(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		const unspent = "the token was not spent"
		pod.Sidecar(t, "enroll", "--pool=203.0.113.0/24").ExpectFailure(t, exitPod, "pool_overlap", "own address", unspent)
		pod.Sidecar(t, "enroll", "--capture=listen", "--pool=198.18.0.0/15").ExpectFailure(t, exitConfig, "bad_config", "--pool", unspent)
		for _, command := range []string{"enroll", "run"} {
			pod.Sidecar(t, command, "--pool=198.51.100.28/30").ExpectFailure(t, exitPod, "pool_overlap", "the controller", unspent)
		}

		leftover := pod.WriteFile(t, ".agent.json.123.tmp", strings.Repeat("\x00", 4096))
		pod.Enroll(t)
		if _, err := os.Stat(leftover); err == nil {
			t.Error("the file of a killed attempt is still there")
		}

		// This attempt was killed after it had spent the token.
		stored := filepath.Join(pod.Volume, ".agent.json.456.tmp")
		check(t, os.Rename(pod.IdentityFile(), stored))
		check(t, pod.SetEnrolling(true))
		pod.Sidecar(t, "enroll").ExpectExit(t, exitIdentity, stored)
		check(t, os.Rename(stored, pod.IdentityFile()))
		pod.Up(t)
	})
}

func TestDoctorAsksAnUpstreamThatIsAServiceOverTheOverlay(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const upstream = "10.9.0.53"
		c.PutServices(t, harness.HostedByRouter("dns", harness.Intercept("udp", upstream, 53),
			harness.Host("udp", netip.MustParseAddrPort(c.Address(cluster.WorkloadDNS())))))
		pod := c.NewPod(t, harness.PodOptions{Direct: true, Env: map[string]string{"WORKLOAD_DNS_UPSTREAM": upstream}})
		pod.Enroll(t)
		pod.Sidecar(t, "doctor").ExpectExit(t, 0, upstream+":53 answers over the overlay")
	})
}
