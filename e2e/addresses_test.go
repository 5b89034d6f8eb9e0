//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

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
