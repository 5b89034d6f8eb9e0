//go:build linux

package e2e

import (
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// The egress policy does not open the controller's ClusterIP for enrollment.
func TestEnrollmentPortRefused(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		check(t, pod.SetEnrolling(false))
		pod.Sidecar(t, "enroll", shortTimeout).ExpectFailure(t, exitUnderlay, "controller_unreachable",
			"198.51.100.20:2496", "refused", "ZITI_ENROLLMENT_CONTROLLER_RESOLVE_HOST", "check:")
		check(t, pod.SetEnrolling(true))
		pod.Enroll(t)
	})
}

// The runtime path is sent to the controller's ClusterIP, where the policy allows nothing once the pod has enrolled.
func TestRuntimeSentToTheClusterIP(t *testing.T) {
	for _, port := range []string{"2496", "443"} {
		t.Run(port, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
				c.AddGateway(t)
				pod := c.NewPod(t, harness.PodOptions{Env: map[string]string{
					"ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST": cluster.ControllerService, "ZITI_RUNTIME_CONTROLLER_PORT": port,
				}})
				pod.Enroll(t)
				sidecar := pod.Sidecar(t, "run")
				pod.Sidecar(t, "wait", shortTimeout, "gateway.ziti:443").ExpectFailure(t, exitUnderlay, "controller_unreachable",
					"gateway.ziti:443", "198.51.100.20:"+port, "refused", "ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST", "check:")
				if !sidecar.Running() {
					t.Error("run gave up on a fault that can heal")
				}
			})
		})
	}
}
