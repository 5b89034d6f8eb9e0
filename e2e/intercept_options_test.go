//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestInterceptOnlyForAllowedSources(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		allowed, other := c.NewPod(t, harness.PodOptions{}), c.NewPod(t, harness.PodOptions{})
		literal := c.Serve(t, cluster.PublicIPv4+":80", harness.Reply("the real host")).String()
		c.PutServices(t,
			selfNaming(t, c, "picky", withFields(harness.Intercept("tcp", "picky.ziti,a.open.test,"+cluster.PublicIPv4, 80),
				fmt.Sprintf(`"allowedSourceAddresses":["10.0.0.0/8","%s"]`, allowed.IPv4))),
			selfNaming(t, c, "open", harness.Intercept("tcp", "*.open.test", 80)))
		allowed.Up(t)
		other.Up(t)

		expectReplies(t, allowed, map[string]string{"picky.ziti:80": "picky", "a.open.test:80": "picky", literal: "picky"})
		expectReplies(t, other, map[string]string{"a.open.test:80": "open", literal: "the real host"})
		expectTurnedAway(t, other, "picky.ziti:80")
	})
}

func TestDialIdentitySelectsATerminatorByVariables(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{
			Name: "dialer", Roles: []string{harness.Agents}, AppData: map[string]string{"site": "eu"},
		}})
		host := newHostingPod(t, c, cluster.PodSpec{})
		instance := func(id, reply string) string {
			return withFields(harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply(reply))), fmt.Sprintf(`"listenOptions":{"identity":%q}`, id))
		}
		byName := hostedAs("by-name", "host.v2", terminatorList(instance("a.fleet.test:80", "a"), instance("b.fleet.test:81", "b")))
		byName.Configs["intercept.v1"] = withFields(harness.Intercept("tcp", "*.fleet.test", 80, 81), `"dialOptions":{"identity":"$dst_hostname:$dst_port"}`)
		byRest := harness.HostedByPod("by-rest",
			withFields(harness.Intercept("tcp", "10.3.0.0/24", 80),
				`"dialOptions":{"identity":"$dst_protocol $dst_ip $src_ip $tunneler_id.name $tunneler_id.appData[site]$tunneler_id.appData[none]"}`),
			instance(fmt.Sprintf("tcp 10.3.0.7 %s dialer eu", pod.IPv4), "rest"))
		c.PutServices(t, byName, byRest)
		host.Up(t)
		pod.Up(t)
		awaitCostPrecedence(t, c, "by-name", "a.fleet.test:80 0 default", "b.fleet.test:81 0 default")
		c.AwaitHosted(t, byRest)

		expectReplies(t, pod, map[string]string{"a.fleet.test:80": "a", "B.fleet.test:81": "b", "10.3.0.7:80": "rest"})
		expectTurnedAway(t, pod, "a.fleet.test:81", "10.3.0.8:80")
	})
}

func TestSourceIPIsTheBackendsPeerIfTheHostAllowsIt(t *testing.T) {
	for _, mode := range []string{"run", "host"} {
		t.Run(mode, func(t *testing.T) { testSourceIP(t, mode) })
	}
}

func testSourceIP(t *testing.T, hostMode string) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		loopback, own := harness.Host("tcp", host.Serve(t, harness.AnyPort, tellPeer)), harness.Host("tcp", host.Serve(t, host.IPv4.String()+":0", tellPeer))
		from := func(name, source, config string) testnet.Service {
			return harness.HostedByPod(name, withFields(harness.Intercept("tcp", name+".ziti", 80), fmt.Sprintf(`"sourceIp":%q`, source)), config)
		}
		const allowed = `"allowedSourceAddresses":["127.0.9.0/24","10.77.0.0/24"]`
		services := []testnet.Service{
			from("local", "127.0.9.1:$src_port", withFields(loopback, allowed)),
			from("foreign", "10.77.0.5:$src_port", withFields(own, allowed)),
			from("foreign-to-loopback", "10.77.0.6:$src_port", withFields(loopback, allowed)),
			from("outside", "127.0.10.1", withFields(loopback, allowed)),
			from("unlisted", "127.0.9.1", loopback),
		}
		c.PutServices(t, services...)
		startReady(t, host, hostMode)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		c.AwaitHosted(t, services...)

		for name, source := range map[string]string{"local": "127.0.9.1", "foreign": "10.77.0.5", "foreign-to-loopback": "10.77.0.6"} {
			t.Run(name, func(t *testing.T) {
				conn := pod.Dial(t, name+".ziti:80")
				want := fmt.Sprint(source, ":", conn.LocalAddr().(*net.TCPAddr).Port)
				if peer, err := io.ReadAll(conn); err != nil || string(peer) != want {
					t.Errorf("the backend's peer is %q, want %s: %v", peer, want, err)
				}
			})
		}
		expectTurnedAway(t, pod, "outside.ziti:80", "unlisted.ziti:80")
		expectHostError(t, host, "outside", "allowedSourceAddresses")
		expectHostError(t, host, "unlisted", "allowedSourceAddresses")
	})
}

func TestConnectTimeoutEndsADialThatTheHostLeavesWaiting(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		// Without the option the dial would take 5 s.
		const limit, byDefault = time.Second, 5 * time.Second
		host := newHostingPod(t, c, cluster.PodSpec{})
		pod := hostAndDial(t, c, host, harness.HostedByPod("silent",
			withFields(harness.Intercept("tcp", "silent.ziti", 80), `"dialOptions":{"connectTimeoutSeconds":1}`),
			withFields(behindProxy(t, host, neverReply), `"listenOptions":{"connectTimeout":"1m"}`)))
		began := time.Now()
		expectTurnedAway(t, pod, "silent.ziti:80")
		if took := time.Since(began); took < limit || took >= byDefault {
			t.Errorf("the dial ended after %s, want %s", took, limit)
		}
	})
}
