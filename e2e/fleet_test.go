//go:build linux

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestConnectionsAreHeldThroughAControllerRestart(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t, "--hold=44s")
		pod.ExpectAnswer(t, "gateway.ziti:80")
		c.Stop(cluster.Controller(0))
		const requests = 8
		results := make(chan error, requests)
		for i := range requests {
			if i == requests/2 {
				c.Start(t, cluster.Controller(0))
			}
			go func() { results <- pod.Answers("gateway.ziti:80", harness.Answer) }()
			time.Sleep(500 * time.Millisecond)
		}
		for range requests {
			check(t, harness.Receive(t, "a held request", results))
		}
	})
}

func TestCostAndPrecedenceFollowTheIdentityAndSurviveAControllerRestart(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		c.UpdateIdentity(t, r.host.Identity.ID, testnet.Identity{HostingCost: 77, HostingPrecedence: testnet.PrecedenceRequired})
		awaitCostPrecedence(t, c, streamBySidecar, " 77 required")
		c.Stop(cluster.Controller(0))
		c.Start(t, cluster.Controller(0))
		r.awaitRepair(t, "a controller restart")
		if harness.Real() {
			time.Sleep(15 * time.Second) // a router registers its terminators again ten seconds after it has reconnected
		}
		awaitCostPrecedence(t, c, streamBySidecar, " 77 required")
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

func TestAWokenSidecarResetsTheStreamsThatDiedMeanwhile(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		ends := r.open(t, streamByRouter)
		r.dialing.Send(t, syscall.SIGSTOP)
		r.dialing.Send(t, syscall.SIGCONT)
		r.dialing.AwaitOutput(t, "woke from a pause")
		expectStreamsIntact(t, r.open(t, streamByRouter), ends)

		r.dialing.Send(t, syscall.SIGSTOP)
		c.Break(t, cluster.Router(0), cluster.Dropped)
		r.dialing.Send(t, syscall.SIGCONT)
		expectStreamReset(t, "the application", ends.app)
		r.dialing.AwaitOutput(t, "no answer after a pause")
		c.Heal(t, cluster.Router(0))
		r.awaitRepair(t, "a pause")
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
