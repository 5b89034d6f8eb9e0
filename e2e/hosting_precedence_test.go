//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// awaitCostPrecedence waits until a service's terminators are those given, each as "INSTANCE COST PRECEDENCE", in order.
func awaitCostPrecedence(t *testing.T, c *harness.Cluster, service string, want ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the terminators %q of %s", want, service), func() error {
		var got []string
		for _, terminator := range c.Terminators(t, service) {
			got = append(got, fmt.Sprintf("%s %d %s", terminator.InstanceID, terminator.Cost, terminator.Precedence))
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("they are %q", got)
		}
		return nil
	})
}

func TestListenOptionsReachTheTerminator(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		host := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{
			Name: "host", Roles: []string{harness.Hosts}, AppData: map[string]string{"site": "eu"},
			HostingCost: 7, HostingPrecedence: testnet.PrecedenceRequired,
		}})
		backend := harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Echo))
		with := func(name, options string) testnet.Service {
			return hostedAs(name, "host.v1", withFields(backend, `"listenOptions":{`+options+`}`))
		}
		pod := hostAndDial(t, c, host,
			with("defaults", ""),
			with("ranked", `"cost":300,"precedence":"failed"`),
			with("templated", `"identity":"$tunneler_id.name.$tunneler_id.appData[site]"`),
			with("own-name", `"bindUsingEdgeIdentity":true`),
			hostedAs("impatient", "host.v1", withFields(behindProxy(t, host, neverReply), `"listenOptions":{"connectTimeout":"200ms","connectTimeoutSeconds":60}`)))

		awaitCostPrecedence(t, c, "defaults", " 7 required")
		awaitCostPrecedence(t, c, "ranked", " 300 failed")
		awaitCostPrecedence(t, c, "templated", "host.eu 7 required")
		awaitCostPrecedence(t, c, "own-name", "host 7 required")
		expectTurnedAway(t, pod, "impatient.ziti:80")
		expectHostError(t, host, "impatient", "no answer within 200ms")

		c.PutServices(t, with("ranked", `"cost":5,"precedence":"default"`))
		awaitCostPrecedence(t, c, "ranked", " 5 default")
	})
}

func TestMaxConnectionsIsTheNumberOfRoutersBound(t *testing.T) {
	harness.Run(t, harness.Options{Routers: 4}, func(t *testing.T, c *harness.Cluster) {
		host := newHostingPod(t, c, cluster.PodSpec{})
		backend := harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Echo))
		c.PutServices(t, hostedAs("unset", "host.v1", backend), hostedAs("one", "host.v1", withFields(backend, `"listenOptions":{"maxConnections":1}`)),
			hostedAs("all", "host.v1", withFields(backend, `"listenOptions":{"maxConnections":9}`)))
		host.Up(t)
		awaitCostPrecedence(t, c, "all", slices.Repeat([]string{" 0 default"}, 4)...)
		awaitCostPrecedence(t, c, "unset", slices.Repeat([]string{" 0 default"}, 3)...)
		awaitCostPrecedence(t, c, "one", " 0 default")
	})
}

func TestPortCheckFailsOverAndBack(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const checked = "127.0.0.1:9000"
		host := newHostingPod(t, c, cluster.PodSpec{})
		listener := host.Listen(t, checked)
		primary := withFields(harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply("primary"))),
			`"listenOptions":{"precedence":"required"},"portChecks":[{"address":"`+checked+`","interval":"200ms","timeout":"5s","actions":[
				{"trigger":"fail","consecutiveEvents":2,"action":"mark unhealthy"},{"trigger":"pass","duration":"400ms","action":"mark healthy"}]}]`)
		standby := withFields(harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply("standby"))), `"listenOptions":{"cost":1}`)
		pod := hostAndDial(t, c, host, hostedAs("pair", "host.v2", terminatorList(primary, standby)))
		expectServedBy := func(backend, primaryRank string) {
			t.Helper()
			awaitCostPrecedence(t, c, "pair", primaryRank, " 1 default")
			pod.AwaitAnswer(t, "pair.ziti:80", backend)
		}

		expectServedBy("primary", " 0 required")
		check(t, listener.Close())
		expectServedBy("standby", " 0 failed")
		host.Listen(t, checked)
		expectServedBy("primary", " 0 required")
	})
}

func TestHTTPCheckMovesTheCostAndSendsEvents(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const healthy = "202 Accepted\r\n\r\nall is well"
		host := newHostingPod(t, c, cluster.PodSpec{})
		var reply atomic.Value
		reply.Store(healthy)
		backend := host.Serve(t, harness.AnyPort, func(conn *net.TCPConn) {
			request, err := http.ReadRequest(bufio.NewReader(conn))
			if err != nil {
				return
			}
			if body, _ := io.ReadAll(request.Body); request.Method == http.MethodPost && request.URL.Path == "/health" && string(body) == "ping" {
				fmt.Fprint(conn, "HTTP/1.0 ", reply.Load())
			}
		})
		c.PutServices(t, hostedAs("checked", "host.v1", withFields(harness.Host("tcp", backend), fmt.Sprintf(`"listenOptions":{"cost":10},"httpChecks":[{
			"url":"http://%s/health","method":"POST","body":"ping","expectStatus":202,"expectInBody":"well","interval":"200ms","timeout":"5s","actions":[
				{"trigger":"fail","action":"increase cost 40000"},{"trigger":"pass","action":"decrease cost 40000"},{"trigger":"change","action":"send event"}]}]`, backend))))
		host.Up(t)

		awaitCostPrecedence(t, c, "checked", " 10 default")
		for _, unhealthy := range []string{"200 OK\r\n\r\nall is well", "202 Accepted\r\n\r\nout of order"} {
			reply.Store(unhealthy)
			awaitCostPrecedence(t, c, "checked", " 65535 default")
			reply.Store(healthy)
			awaitCostPrecedence(t, c, "checked", " 10 default")
		}
		if terminator := c.Terminators(t, "checked")[0]; !harness.Real() && (terminator.ChecksFailed != 2 || terminator.ChecksPassed < 2) {
			t.Errorf("the events of two outages: %+v", terminator)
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
