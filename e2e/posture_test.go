//go:build linux

package e2e

import (
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

func TestOSPostureCheckIsAnswered(t *testing.T) {
	withEachTokenKind(t, harness.Options{NeedsReal: "posture checks"}, func(t *testing.T, c *harness.Cluster) {
		systems := []string{"Linux", "Windows"}
		for _, system := range systems {
			c.RequireOS(t, system, system)
			service := selfNaming(t, c, system, harness.Intercept("tcp", system+".ziti", 80))
			service.Dialers = []string{system}
			c.PutServices(t, service)
		}
		pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: systems}})
		pod.Up(t)
		check(t, pod.Answers("linux.ziti:80", "Linux"))
		expectTurnedAway(t, pod, "windows.ziti:80")
	})
}

func TestAPostureCheckThatIsAddedLaterSparesOpenStreams(t *testing.T) {
	withEachTokenKind(t, harness.Options{NeedsReal: "posture checks on a policy in use"}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open := r.openEach(t)
		time.Sleep(2 * time.Second) // on 1.6, the answers go to the controller at the second poll
		c.RequireOS(t, harness.Agents, "Linux")
		time.Sleep(3 * time.Second)
		expectStreamsIntact(t, append(open, r.openEach(t)...)...)
	})
}
