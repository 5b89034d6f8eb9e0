//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// buildInAnotherModule builds enroll's example where it can import nothing internal. That module requires what ours
// does, so the build needs no network.
func buildInAnotherModule(t *testing.T) string {
	const ours = "github.com/ziti-sidecar/ziti-sidecar"
	root, err := filepath.Abs("..")
	check(t, err)
	dir := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum", "enroll/example/main.go"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), content, 0o600))
	}
	check(t, os.Symlink(root, filepath.Join(dir, "ours")))
	for _, args := range []string{"mod edit -module example.test/orchestrator -require " + ours + "@v0.0.0 -replace " + ours + "=./ours", "build -trimpath -o example"} {
		cmd := exec.Command("go", strings.Fields(args)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off", "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args, err, output)
		}
	}
	return filepath.Join(dir, "example")
}

func TestAnOrchestratorEnrollsForItsPod(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		example, pod := buildInAnotherModule(t), c.NewPod(t, harness.PodOptions{})
		token := pod.WriteFile(t, "token", pod.Identity.Token)
		enrollThrough := func(address string) *harness.Process {
			return pod.Exec(t, "sh", "-c", `exec "$0" "$1" < "$2"`, example, address, token)
		}

		enrollThrough("127.0.0.1:1").ExpectExit(t, 1, "try this token again later")
		pod.Env["ZITI_IDENTITY_JSON"] = enrollThrough(c.Address(cluster.Controller(0))).ExpectExit(t, 0).Stdout()
		enrollThrough(c.Address(cluster.Controller(0))).ExpectExit(t, 1, "get a new token")
		pod.Unset("ZITI_ENROLL_TOKEN")
		pod.Sidecar(t, "run")
		pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
	})
}
