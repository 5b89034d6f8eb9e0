package healthz

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

type fakeSidecar []status.Problem

func (f fakeSidecar) Blockers() []status.Problem { return f }

func (f fakeSidecar) Report(connections bool) (report status.Report) {
	if connections {
		report.Connections = []status.Connection{{Service: "gateway"}}
	}
	return report
}

func (fakeSidecar) Probe(_ context.Context, target route.Target) (string, error) {
	if target.Name != "gateway.ziti" {
		return "", fault.New(fault.NoHost, "nobody hosts %s", target).WithCheck("the host")
	}
	return "gateway", nil
}

func serve(t *testing.T, sidecar fakeSidecar) Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := Server{Sidecar: sidecar, Metrics: http.NotFoundHandler(), Version: "v1", DNS: netip.MustParseAddrPort("127.0.0.1:53"), Log: slog.New(slog.DiscardHandler)}
	go func() { _ = server.Run(t.Context(), listener) }()
	return Client{Address: listener.Addr().String()}
}

func get(t *testing.T, c Client, path string) (int, string) {
	response, err := http.Get("http://" + c.Address + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestABlockedSidecarIsAliveAndListsItsBlockers(t *testing.T) {
	since := time.Now().Add(-3 * time.Hour)
	c := serve(t, fakeSidecar{
		{Error: *fault.New(fault.RouterUnreachable, "router r1 refused").WithCheck("the policy"), Since: since},
		{Error: *fault.New(fault.NoService, "a\nb is required"), Since: since},
	})
	if code, _ := get(t, c, "/livez"); code != http.StatusOK {
		t.Errorf("/livez: %d", code)
	}
	const want = "not ready for 3h: router r1 refused [router_unreachable]\n  check:   the policy\nnot ready for 3h: a\\nb is required [no_service]\n"
	if code, body := get(t, c, "/readyz"); code != http.StatusServiceUnavailable || body != want {
		t.Errorf("/readyz: %d\n%s", code, body)
	}
	if checked := c.Check(t.Context(), &route.Target{Text: "gateway.ziti"}); checked.Ready || checked.Fault.Reason != fault.RouterUnreachable {
		t.Errorf("checked: %+v", checked)
	}
}

func TestAReadySidecarDialsAndReports(t *testing.T) {
	c := serve(t, nil)
	if code, _ := get(t, c, "/readyz"); code != http.StatusOK {
		t.Errorf("/readyz: %d", code)
	}
	if checked := c.Check(t.Context(), &route.Target{Text: "Gateway.ziti", Port: 443}); checked.Fault != nil || checked.DNS.Port() != 53 {
		t.Errorf("checked: %+v", checked)
	}
	checked := c.Check(t.Context(), &route.Target{Text: "orphan.ziti", Port: 80})
	if !checked.Ready || checked.Fault.Report() != "nobody hosts orphan.ziti:80 [no_host]\n  check:   the host" {
		t.Errorf("checked: %+v", checked)
	}
	if report, err := c.Status(t.Context(), true); err != nil || report.Version != "v1" || len(report.Connections) != 1 {
		t.Errorf("status: %+v, %v", report, err)
	}
}

func TestAnotherServerIsNoSidecar(t *testing.T) {
	other := httptest.NewServer(http.NotFoundHandler())
	c := Client{Address: other.Listener.Addr().String()}
	for range 2 { // while it runs, and after
		if checked := c.Check(t.Context(), nil); checked.Fault == nil || checked.Fault.Reason != fault.SidecarAbsent {
			t.Errorf("checked: %+v", checked)
		}
		other.Close()
	}
}

func TestPrivateRoutesNeedLoopbackAtBothEnds(t *testing.T) {
	for ends, want := range map[[2]string]int{
		{"127.0.0.1:5", "127.0.0.1:12496"}: http.StatusOK,
		{"[::1]:5", "[::1]:12496"}:         http.StatusOK,
		{"192.0.2.7:5", "192.0.2.1:12496"}: http.StatusNotFound,
		{"127.0.0.6:5", "192.0.2.1:12496"}: http.StatusNotFound, // through Istio's proxy
	} {
		local := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(ends[1]))
		request := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, local), http.MethodGet, statusRoute, nil)
		request.RemoteAddr = ends[0]
		response := httptest.NewRecorder()
		if loopbackOnly(func(http.ResponseWriter, *http.Request) {})(response, request); response.Code != want {
			t.Errorf("%v: %d, want %d", ends, response.Code, want)
		}
	}
}

func (fakeSidecar) Refresh() {}

func (fakeSidecar) Path(*route.Target) *status.Path { return nil }

// ExpectTest lets only UDP from port 7 arrive.
func (fakeSidecar) ExpectTest(path status.Path, sourcePort uint16) (<-chan struct{}, func()) {
	arrived := make(chan struct{})
	if path.UDP && sourcePort == 7 {
		close(arrived)
	}
	return arrived, func() {}
}

func TestATestConnectionIsReportedOnlyOnceItHasArrived(t *testing.T) {
	c := serve(t, nil)
	for port, want := range map[uint16]bool{7: true, 8: false} {
		ctx, cancel := context.WithCancel(t.Context())
		arrived, err := c.Expect(ctx, status.Path{Dst: netip.MustParseAddrPort("100.64.0.1:53"), UDP: true}, port)
		if err != nil {
			t.Fatal(err)
		}
		if !want {
			time.AfterFunc(50*time.Millisecond, cancel)
		}
		if got := arrived(); got != want {
			t.Errorf("from port %d: arrived is %t", port, got)
		}
		cancel()
	}
}
