//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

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

func TestAChangeArrivesWithinFifteenSecondsByDefault(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		// A lookup under .ziti would hasten the poll; an address does not.
		c.PutServices(t, selfNaming(t, c, "late", harness.Intercept("tcp", "10.4.0.1", 80)))
		harness.Within(t, 15*time.Second, "the new service", func() error { return pod.Answers("10.4.0.1:80", "late") })
	})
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

// crowdedPool makes names collide, so that a hash alone would not keep their addresses.
const crowdedPool = "--pool=100.64.0.0/28"

func TestAddressesSurviveARestart(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		names := []string{"exact.test"}
		for i := range 10 {
			names = append(names, fmt.Sprint("n", i, ".wild.test"))
		}
		for i, name := range names {
			backend := c.Serve(t, fmt.Sprint("192.0.2.", 100+i, ":80"), harness.Reply(name))
			check(t, c.WorkloadZone().Set(name, "A "+backend.Addr().String()))
		}
		c.PutServices(t, harness.HostedByRouter("egress", harness.Intercept("tcp", "exact.test,*.wild.test", 80),
			`{"protocol":"tcp","forwardAddress":true,"allowedAddresses":["exact.test","*.wild.test"],"port":80}`))
		pod := c.NewPod(t, harness.PodOptions{})
		first := pod.Up(t, crowdedPool)
		addresses, replies := map[string]netip.Addr{}, map[string]string{}
		for _, name := range names {
			addresses[name] = pod.Resolve(t, name)
			replies[addresses[name].String()+":80"] = name
		}
		if len(replies) != len(names) {
			t.Fatalf("names share addresses: %v", addresses)
		}

		first.Kill()
		startReady(t, pod, "run", crowdedPool)
		expectReplies(t, pod, replies) // as an application does that has cached the lookups
		for _, name := range slices.Backward(names) {
			if now := pod.Resolve(t, name); now != addresses[name] {
				t.Errorf("%s moved from %s to %s", name, addresses[name], now)
			}
		}
	})
}

func TestRememberedAddressReachesNoOtherService(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.PutServices(t, selfNaming(t, c, "old", harness.Intercept("tcp", "old.ziti,*.old.test", 80)))
		pod := c.NewPod(t, harness.PodOptions{})
		first := pod.Up(t, crowdedPool, pollOften)
		remembered := []string{pod.Resolve(t, "old.ziti").String() + ":80", pod.Resolve(t, "a.old.test").String() + ":80"}

		c.DeleteService(t, "old")
		c.PutServices(t, selfNaming(t, c, "new", harness.Intercept("tcp", "*.new.test,100.64.0.0/10", 80)))
		awaitListed(t, pod, "new")
		exhaustPool := func(label string) {
			for i := range 20 { // more than the pool holds: the last ones get no address
				_, _ = pod.Lookup(t.Context(), fmt.Sprint(label, i, ".new.test"))
			}
		}
		exhaustPool("before")
		expectReplies(t, pod, map[string]string{"before0.new.test:80": "new", "100.64.1.1:80": "new"})
		expectTurnedAway(t, pod, remembered...)

		first.Kill()
		startReady(t, pod, "run", crowdedPool)
		exhaustPool("after")
		expectTurnedAway(t, pod, remembered...)
	})
}
