//go:build linux

package e2e

import (
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// The exit codes.
const (
	exitConfig   = 2
	exitIdentity = 3
	exitPod      = 4
	exitUnderlay = 5
	exitOverlay  = 6
)

// shortTimeout is the --timeout of a command that is meant to fail. It leaves time to find the cause on a busy machine.
const shortTimeout = "--timeout=6s"

func TestMain(m *testing.M) { harness.Main(m) }

// captureModes has a pod for each capture back end, with no more privilege than that needs.
func captureModes() map[string]harness.PodOptions {
	return map[string]harness.PodOptions{
		"tproxy": {},
		"listen": {PodSpec: cluster.PodSpec{Unprivileged: true}, Env: map[string]string{"ZITI_SIDECAR_CAPTURE": "listen"}},
	}
}

// inEachMode runs a test once for each capture back end, with a pod in which nothing runs yet.
func inEachMode(t *testing.T, options harness.Options, test func(*testing.T, *harness.Cluster, *harness.Pod)) {
	for mode, pod := range captureModes() {
		t.Run(mode, func(t *testing.T) {
			harness.Run(t, options, func(t *testing.T, c *harness.Cluster) { test(t, c, c.NewPod(t, pod)) })
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
