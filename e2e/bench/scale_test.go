//go:build linux

package bench

import (
	"fmt"
	"net"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

func TestScale(t *testing.T) {
	t.Run("connections", func(t *testing.T) { measure(t, harness.Options{}, []group{groupScale}, scaleConnections) })
	t.Run("services", func(t *testing.T) { measure(t, harness.Options{}, []group{groupScale}, scaleServices) })
}

// scaleConnections has the echo service hosted by a second sidecar, for a backend in a process of its own. The test's
// process, which may be the router too, would else need three descriptors for each connection.
func scaleConnections(t *testing.T, c *harness.Cluster) {
	c.AddGateway(t)
	backend := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{harness.Hosts}}})
	hosted := harness.HostedByPod("echo", harness.Intercept("tcp", "echo.ziti", 80), harness.Host("tcp", echoProcess(t, backend)))
	c.PutServices(t, hosted)
	backend.Up(t)
	c.AwaitHosted(t, hosted)
	var figures table
	for range *roundsFlag {
		for _, count := range []int{sizes().few, sizes().many} {
			r, _ := sidecar("ziti-sidecar").launch(t, c)
			r.keepOpen(count, figures.column(fmt.Sprint(count)))
			r.Terminate(t)
		}
	}
	t.Logf("open connections, medians of %d rounds:%s", *roundsFlag, figures.text("growth"))
}

func (r tunneler) keepOpen(count int, record recorder) {
	before := r.rss()
	var conns []net.Conn
	wall, cpu := r.cost(func() { conns = r.open(count) })
	defer closeAll(conns)
	record(figure{name: "time to open", unit: "ms"}, 1000*wall.Seconds())
	record(figure{name: "CPU to open", unit: "ms"}, 1000*cpu.Seconds())
	record(figure{name: "idle CPU", unit: "millicores"}, r.idleCPU())
	r.recordMemory(record, "with all open")
	record(figure{name: "RSS for the connections", unit: "MiB"}, r.rss()-before)
	r.inParallel(count, func(_, i int) error { return echo(conns[i]) })
}

// scaleServices leaves the added services unhosted, which spares a real router a terminator for each.
func scaleServices(t *testing.T, c *harness.Cluster) {
	c.AddGateway(t)
	var figures table
	have := 1
	for _, count := range []int{sizes().few, sizes().many} {
		var added []testnet.Service
		for ; have < count; have++ {
			name := fmt.Sprint("service-", have)
			added = append(added, harness.HostedByNobody(name, harness.Intercept("tcp", name+".ziti", 80)))
		}
		c.PutServices(t, added...)
		record := figures.column(fmt.Sprint(count))
		for range *roundsFlag {
			r, start := sidecar("ziti-sidecar").launch(t, c)
			record(figure{name: "token to ready and first answer", unit: "ms"}, 1000*start.Seconds())
			record(figure{name: "CPU until then", unit: "ms"}, 1000*cpuTime(t, r.Process).Seconds())
			if got := r.pod.Scrape(t).Value(t, "ziti_sidecar_services"); int(got) != count {
				t.Fatalf("the sidecar has %v services, want %d", got, count)
			}
			r.pod.Resolve(t, added[len(added)-1].Name+".ziti")
			record(figure{name: "idle CPU", unit: "millicores"}, r.idleCPU())
			r.recordMemory(record, "when idle")
			r.Terminate(t)
		}
	}
	t.Logf("services, medians of %d rounds:%s", *roundsFlag, figures.text("growth"))
}
