//go:build linux

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

func TestTokenToAnswer(t *testing.T) {
	for login, legacy := range map[string]bool{"oidc": false, "legacy": true} {
		t.Run(login, func(t *testing.T) {
			inEachMode(t, harness.Options{Legacy: legacy}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
				c.AddGateway(t)
				pod.Enroll(t)
				sidecar := pod.Sidecar(t, "run")
				pod.Sidecar(t, "wait", "gateway.ziti:443").ExpectExit(t, 0)
				pod.ExpectAnswer(t, "gateway.ziti:443")
				pod.ExpectAnswer(t, "gateway.ziti:80")
				sidecar.Terminate(t)
				expectNoAdvertisedDials(t, c)
				if output := sidecar.Output(); strings.Contains(output, "eyJ") || strings.Contains(output, "PRIVATE KEY") {
					t.Error("the sidecar printed a token or a key")
				}
			})
		})
	}
}

func TestRunEnrollsByItself(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		first := pod.Sidecar(t, "run")
		pod.Sidecar(t, "wait", "gateway.ziti").ExpectExit(t, 0)
		pod.ExpectAnswer(t, "gateway.ziti:443")
		first.Terminate(t)

		// A restarted container still has the spent token.
		check(t, pod.SetEnrolling(false))
		pod.Sidecar(t, "run")
		pod.Sidecar(t, "wait", "gateway.ziti").ExpectExit(t, 0)
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

// The identity's ztAPI on 443 and the workload DNS record are enough to make the path.
func TestRunNeedsOnlyTheWorkloadUpstream(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		for name := range pod.Env {
			if strings.HasPrefix(name, "ZITI_ENROLL") || strings.HasPrefix(name, "ZITI_RUNTIME") {
				pod.Unset(name)
			}
		}
		pod.Sidecar(t, "run")
		pod.Sidecar(t, "wait", "gateway.ziti").ExpectExit(t, 0)
		pod.ExpectAnswer(t, "gateway.ziti:443")
		expectNoAdvertisedDials(t, c)
	})
}

// Platforms gate the application on an nslookup loop, so the first request after the first address must work.
func TestALookupIsAGate(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		c.AddGateway(t)
		pod.Enroll(t)
		pod.Sidecar(t, "run")
		awaitLookup(t, pod, "gateway.ziti")
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func TestTproxyWithoutNetAdminNamesTheOtherBackEnd(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, captureModes()["listen"])
		pod.Unset("ZITI_SIDECAR_CAPTURE")
		pod.Enroll(t)
		pod.Sidecar(t, "run").ExpectFailure(t, exitPod, "no_net_admin", "--capture=listen")
	})
}

func TestDemo(t *testing.T) {
	harness.NeedNamespaces(t)
	t.Parallel()
	cmd := exec.Command(buildGo(t, "../cmd/testnet"), "demo", "--shell", harness.SidecarBinary())
	cmd.Env = append(cmd.Environ(), "SHELL=/bin/sh")
	cmd.Stdin = strings.NewReader("ziti-sidecar wait gateway.ziti && echo in the pod\n")
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "hello from gateway.ziti") || !strings.HasSuffix(string(output), "in the pod\n") {
		t.Errorf("%v\n%s", err, output)
	}
}
