//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestServiceChangesAreFollowed(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		c.AddGateway(t)
		pod.Env["ZITI_SIDECAR_SERVICE_POLL_RATE"] = "1"
		pod.Up(t)

		service := c.AddService(t, "late", harness.Reply("late"))
		pod.AwaitAnswer(t, "late.ziti:80", "late")
		address := pod.Resolve(t, "late.ziti")

		service.Configs["intercept.v1"] = harness.Intercept("tcp", "late.ziti,alias.ziti", 8080)
		c.PutServices(t, service)
		pod.AwaitAnswer(t, "alias.ziti:8080", "late")
		pod.AwaitAnswer(t, "late.ziti:8080", "late")
		if pod.Answers("late.ziti:80", "late") == nil {
			t.Error("the port that was taken away still answers")
		}
		if now := pod.Resolve(t, "late.ziti"); now != address {
			t.Errorf("the edit moved the name from %s to %s", address, now)
		}

		c.DeleteService(t, "late")
		harness.Eventually(t, "the name to go", func() error {
			if pod.Query(t, "udp", "late.ziti", dns.TypeA).Rcode != dns.RcodeNameError {
				return errors.New("it still exists")
			}
			return nil
		})
		if pod.Answers(address.String()+":8080", "late") == nil {
			t.Error("the deleted service's address still answers")
		}
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func TestAChangeArrivesWithinFifteenSecondsByDefault(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		// A lookup under .ziti would hasten the poll; an address does not.
		c.PutServices(t, selfNaming(t, c, "late", harness.Intercept("tcp", "10.4.0.1", 80)))
		harness.Within(t, 15*time.Second, "the new service", func() error { return pod.Answers("10.4.0.1:80", "late") })
	})
}

// keepRequesting makes requests to each address, for its reply, until stop is called. One that fails fails the test.
func keepRequesting(t *testing.T, pod *harness.Pod, replies map[string]string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; ctx.Err() == nil && !t.Failed(); time.Sleep(10 * time.Millisecond) {
			expectReplies(t, pod, replies)
		}
	}()
	return func() { cancel(); <-done }
}

func TestChangesLeaveNoGapForOtherServices(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		hosted := func(name, addresses string, port int, handler harness.Handler) testnet.Service {
			return harness.HostedByPod(name, harness.Intercept("tcp", addresses, port), harness.Host("tcp", host.Serve(t, harness.AnyPort, handler)))
		}
		pod := hostAndDial(t, c, host, hosted("steady", "shared.ziti,10.5.0.1", 80, harness.Reply("steady")), hosted("echo", "shared.ziti", 7, harness.Echo))
		stream := pod.Dial(t, "shared.ziti:7")
		expectStillEchoing(t, stream)
		defer keepRequesting(t, pod, map[string]string{"shared.ziti:80": "steady", "10.5.0.1:80": "steady"})()

		for round := range 2 {
			added, edited := fmt.Sprint("added ", round), fmt.Sprint("edited ", round)
			c.PutServices(t, hosted("churn", "shared.ziti,10.5.0.0/24", 81, harness.Reply(added)))
			pod.AwaitAnswer(t, "shared.ziti:81", added)
			pod.AwaitAnswer(t, "10.5.0.2:81", added)

			c.PutServices(t, hosted("churn", "shared.ziti,10.5.0.0/16", 82, harness.Reply(edited)))
			pod.AwaitAnswer(t, "10.5.1.2:82", edited)
			expectTurnedAway(t, pod, "shared.ziti:81", "10.5.0.2:81")

			c.DeleteService(t, "churn")
			awaitListed(t, pod, "echo", "steady")
			awaitListed(t, host, "echo", "steady")
			expectTurnedAway(t, pod, "shared.ziti:82", "10.5.1.2:82")
			expectStillEchoing(t, stream)
		}
	})
}

func TestNoServiceLeftAndBackAgain(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		only := c.AddService(t, "only", harness.Echo)
		pod.Up(t, pollOften)
		address, stream := pod.Resolve(t, "only.ziti"), pod.Dial(t, "only.ziti:80")
		expectStillEchoing(t, stream)

		only.Dialers = nil
		c.PutServices(t, only)
		awaitListed(t, pod)
		if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the open stream ended with %v, want a reset", err)
		}
		expectTurnedAway(t, pod, address.String()+":80")
		if got := pod.Resolve(t, cluster.PublicHost).String(); got != cluster.PublicIPv4 {
			t.Errorf("with no service, %s is at %s", cluster.PublicHost, got)
		}

		only.Dialers = []string{harness.Agents}
		c.PutServices(t, only)
		awaitListed(t, pod, "only")
		expectStillEchoing(t, pod.Dial(t, address.String()+":80"))
		if now := pod.Resolve(t, "only.ziti"); now != address {
			t.Errorf("the name moved from %s to %s", address, now)
		}
	})
}
