//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// The bytes of the stream that openChatStream leaves open. They differ, so that the directions cannot be swapped.
const chatSent, chatReceived = 3 << 10, 5 << 10

// statusJSON is the part of `status --json` that scripts are most likely to read.
type statusJSON struct {
	Ready    bool
	Blockers []struct{ Reason string }
	Networks []struct {
		Name, ID   string
		CertExpiry time.Time
		Controller struct {
			Up                  bool
			Address, Via, Login string
		}
		Routers []struct{ Up bool }
	}
	Services    []statusService
	Connections []statusConnection
}

type statusService struct {
	Name                                  string
	Open, Dials, SentBytes, ReceivedBytes int
	Failures                              map[string]int
}

type statusConnection struct {
	Service, Protocol, From, To string
	SentBytes, ReceivedBytes    int
}

// openChatStream starts a sidecar that has one stream open to "chat", and has failed one dial to "orphan".
func openChatStream(t *testing.T, c *harness.Cluster) (*harness.Pod, *net.TCPConn) {
	t.Helper()
	backend := c.Serve(t, harness.AnyPort, func(conn *net.TCPConn) {
		_, _ = conn.Write(make([]byte, chatReceived))
		_, _ = io.Copy(io.Discard, conn)
	})
	c.PutServices(t,
		harness.HostedByRouter("chat", harness.Intercept("tcp", "*.models.ziti", 80, 443), harness.Host("tcp", backend)),
		harness.HostedByNobody("orphan", harness.Intercept("tcp", "orphan.ziti", 80)),
		testnet.Service{Name: "bare", Dialers: []string{harness.Agents}})
	pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Name: "pod19"}})
	pod.Up(t, "--hold=0")
	if pod.Answers("orphan.ziti:80", "") == nil {
		t.Fatal("a service that nobody hosts answered")
	}
	conn := pod.Dial(t, "tenant7.models.ziti:443")
	_, err := conn.Write(make([]byte, chatSent))
	check(t, err)
	_, err = io.ReadFull(conn, make([]byte, chatReceived))
	check(t, err)
	return pod, conn
}

// awaitStatus runs status until it has a line like each of the patterns, and returns that output.
func awaitStatus(t *testing.T, pod *harness.Pod, args []string, patterns ...string) (text string) {
	t.Helper()
	harness.Eventually(t, "status", func() error {
		text = pod.Sidecar(t, append([]string{"status"}, args...)...).ExpectExit(t, 0).Stdout()
		for _, pattern := range patterns {
			if !regexp.MustCompile(`(?m)^` + pattern).MatchString(text) {
				return fmt.Errorf("no line like %s in\n%s", pattern, text)
			}
		}
		return nil
	})
	return text
}

func decodeStatus(t *testing.T, pod *harness.Pod, args ...string) (report statusJSON) {
	t.Helper()
	check(t, json.Unmarshal([]byte(awaitStatus(t, pod, append(args, "--json"))), &report))
	return report
}

func TestStatusShowsHopsServicesAndFlows(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod, conn := openChatStream(t, c)
		bare := applicationIn(pod)

		t.Run("text", func(t *testing.T) {
			text := awaitStatus(t, bare, nil, `READY$`,
				`identity +pod19 \(`+regexp.QuoteMeta(pod.Identity.ID)+`\), certificate until \d{4}-\d\d-\d\d`,
				`controller +ziti\.example\.test:2496 via 198\.51\.100\.30:443, OIDC, services refreshed \d+s ago`,
				`router .* at ziti-router\.example\.test:2496 via 198\.51\.100\.40:2496, round trip`,
				`chat +\*\.models\.ziti tcp 80,443 +1 +1 +0 +3\.0 KiB +5\.0 KiB +-$`,
				`orphan +orphan\.ziti tcp 80 +0 +1 +1 +0 B +0 B +\d+s ago: no_host`,
				`bare +none: no intercept\.v1`)
			if strings.Contains(text, conn.LocalAddr().String()) {
				t.Error("flows are listed without --connections")
			}
			awaitStatus(t, bare, []string{"--connections"},
				`chat +tcp +`+regexp.QuoteMeta(conn.LocalAddr().String())+` +tenant7\.models\.ziti:443 +\d+s +3\.0 KiB +5\.0 KiB`)
		})
		t.Run("JSON", func(t *testing.T) {
			report := decodeStatus(t, bare)
			if !report.Ready || len(report.Blockers) > 0 || len(report.Networks) != 1 || len(report.Connections) > 0 {
				t.Fatalf("%+v", report)
			}
			if n := report.Networks[0]; n.Name != "pod19" || n.ID != pod.Identity.ID || !n.CertExpiry.After(time.Now()) ||
				fmt.Sprint(n.Controller, n.Routers) != "{true ziti.example.test:2496 198.51.100.30:443 OIDC} [{true}]" {
				t.Errorf("the network is %+v", n)
			}
			services := []statusService{
				{Name: "bare"},
				{Name: "chat", Open: 1, Dials: 1, SentBytes: chatSent, ReceivedBytes: chatReceived},
				{Name: "orphan", Dials: 1, Failures: map[string]int{"no_host": 1}},
			}
			if fmt.Sprint(report.Services) != fmt.Sprint(services) {
				t.Errorf("the services are %+v, want %+v", report.Services, services)
			}
			flows := []statusConnection{{"chat", "tcp", conn.LocalAddr().String(), "tenant7.models.ziti:443", chatSent, chatReceived}}
			if got := decodeStatus(t, bare, "--connections").Connections; !slices.Equal(got, flows) {
				t.Errorf("the flows are %+v, want %+v", got, flows)
			}
		})
		t.Run("broken hops", func(t *testing.T) {
			c.Break(t, cluster.Ingress(), cluster.Refused)
			awaitStatus(t, bare, nil, `READY$`, `DEGRADED for \d+s: .*198\.51\.100\.30:443 refused.*\[controller_unreachable\]`)
			c.Heal(t, cluster.Ingress())
			c.Stop(cluster.Router(0))
			awaitStatus(t, bare, nil, `NOT READY for \d+s: .*\[(router_unreachable|no_router)\]`, `chat +\S+ tcp 80,443 +0 +1 `)
			if report := decodeStatus(t, bare, "--connections"); report.Ready || len(report.Blockers) == 0 || len(report.Connections) > 0 {
				t.Errorf("%+v", report)
			}
		})
		t.Run("no sidecar", func(t *testing.T) {
			c.NewPod(t, harness.PodOptions{}).Sidecar(t, "status").ExpectFailure(t, exitPod, "sidecar_absent", "12496")
		})
	})
}

func TestStatusIsPrivateWhileProbesAndMetricsAreNot(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		podAddress := net.JoinHostPort(pod.IPv4.String(), "12496")
		inPod := &http.Transport{DialContext: pod.DialContext}
		for _, from := range []struct {
			name, address string
			transport     *http.Transport
			private       int
		}{
			{"loopback", "127.0.0.1:12496", inPod, http.StatusOK},
			{"the pod, at its own address", podAddress, inPod, http.StatusNotFound},
			{"the cluster", podAddress, &http.Transport{}, http.StatusNotFound},
		} {
			for route, want := range map[string]int{
				"GET /livez": http.StatusOK, "GET /readyz": http.StatusOK, "GET /metrics": http.StatusOK,
				"GET /private/status": from.private, "POST /private/check": from.private, "GET /debug/pprof/": http.StatusNotFound,
			} {
				method, path, _ := strings.Cut(route, " ")
				request, err := http.NewRequestWithContext(t.Context(), method, "http://"+from.address+path, nil)
				check(t, err)
				response, err := (&http.Client{Transport: from.transport, Timeout: harness.WaitTimeout}).Do(request)
				check(t, err)
				check(t, response.Body.Close())
				if response.StatusCode != want {
					t.Errorf("%s from %s: %s, want %d", route, from.name, response.Status, want)
				}
			}
		}
	})
}
