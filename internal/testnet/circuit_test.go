package testnet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openziti/sdk-golang/ziti"
	"github.com/openziti/sdk-golang/ziti/edge"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/stock"
)

// pastWindow is more than flow control lets a sender have unacknowledged.
const pastWindow = 5 << 20

func sdkHosted(t *testing.T, n *Network, options ziti.ListenOptions) edge.Listener {
	t.Helper()
	check(t, n.PutServices(Service{Name: "echo", Dialers: []string{"dialer"}, Binders: []string{"host"}}))
	host, _ := join(t, n, "host")
	listener := stock.Listen(t, host, "echo", options)
	go serve(listener, echo)
	return listener
}

func TestEveryPairOfEndsCarriesAStream(t *testing.T) {
	for host, add := range map[string]func(*testing.T, *Network){
		"router": func(t *testing.T, n *Network) { hosted(t, n, "echo", echo) },
		"SDK":    func(t *testing.T, n *Network) { sdkHosted(t, n, ziti.ListenOptions{}) },
		"SDK flow control": func(t *testing.T, n *Network) {
			sdkHosted(t, n, ziti.ListenOptions{SdkFlowControl: new(stock.FlowControl)})
		},
	} {
		for _, flowControl := range slices.Compact([]bool{false, stock.FlowControl}) {
			t.Run(fmt.Sprintf("%s host, dialer's flow control %t", host, flowControl), func(t *testing.T) {
				n := start(t, Config{})
				add(t, n)
				sdk, _ := join(t, n, "dialer")
				conn := dial(t, sdk, "echo", flowControl)
				expectEcho(t, conn, 1<<20)
				state := conn.(interface{ GetState() string }).GetState()
				if !strings.Contains(state, `"encrypted":true`) || strings.Contains(state, `"xg"`) != flowControl {
					t.Errorf("the connection is %.200s", state)
				}
				check(t, conn.Close())
				eventually(t, "the circuit ends", func() bool { return n.OpenCircuits() == 0 })
			})
		}
	}
}

func TestLostMessagesAreSentAgain(t *testing.T) {
	n := start(t, Config{})
	hosted(t, n, "echo", echo)
	sdk, _ := join(t, n, "dialer")
	n.SetLoss(0.1, 1)
	expectEcho(t, dial(t, sdk, "echo", stock.FlowControl), 1<<20)
	if n.Dropped() == 0 {
		t.Error("nothing was dropped")
	}
}

func TestSlowBackendGetsAllThatWasAcknowledged(t *testing.T) {
	n := start(t, Config{})
	resume, received := make(chan struct{}), make(chan []byte, 1)
	hosted(t, n, "slow", func(conn net.Conn) {
		<-resume
		content, _ := io.ReadAll(conn)
		received <- content
	})
	sdk, _ := join(t, n, "dialer")
	conn, sent := dial(t, sdk, "slow", stock.FlowControl), random(pastWindow)
	must(io.Copy(conn, io.LimitReader(bytes.NewReader(sent), pastWindow)))
	check(t, conn.Close())
	eventually(t, "the circuit ends", func() bool { return n.OpenCircuits() == 0 })
	close(resume)
	if got := <-received; !bytes.Equal(got, sent) {
		t.Errorf("the backend got %d of %d bytes", len(got), len(sent))
	}
}

func TestInBandFINHalfCloses(t *testing.T) {
	n := start(t, Config{})
	hosted(t, n, "count", func(conn net.Conn) {
		count, _ := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, count)
	})
	sdk, _ := join(t, n, "dialer")
	conn := dial(t, sdk, "count", false) // only in this mode does the SDK's FIN reach the circuit
	must(conn.Write(make([]byte, 1000)))
	check(t, conn.(edge.CloseWriter).CloseWrite())
	if got := string(must(io.ReadAll(conn))); got != "1000" {
		t.Errorf("the reply is %q", got)
	}
}

func TestAppDataChoosesAnAllowedBackend(t *testing.T) {
	n := start(t, Config{})
	backend := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer backend.Close()
	port := backend.LocalAddr().(*net.UDPAddr).Port
	check(t, n.PutServices(Service{Name: "egress", Dialers: []string{"dialer"}, RouterHosted: true, Configs: map[string]string{
		"host.v1": fmt.Sprintf(`{"forwardProtocol":true,"allowedProtocols":["udp"],"forwardAddress":true,"allowedAddresses":["127.0.0.1/32"],`+
			`"forwardPort":true,"allowedPortRanges":[{"low":%d,"high":%[1]d}]}`, port),
	}}))
	sdk, id := join(t, n, "dialer")
	good := fmt.Sprintf(`{"dst_protocol":"udp","dst_ip":"127.0.0.1","dst_port":"%d"}`, port)
	for appData, want := range map[string]string{
		"{}":                                   "dst_protocol required but not provided",
		strings.Replace(good, "udp", "tcp", 1): "protocol 'tcp' is not in allowed protocols",
		strings.Replace(good, "0.0.1", "0.0.2", 1):      "address '127.0.0.2' is not in allowed addresses",
		strings.Replace(good, fmt.Sprint(port), "1", 1): "port 1 is not in allowed port ranges",
	} {
		if _, err := stock.Dial(sdk, "egress", stock.FlowControl, appData); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", appData, err)
		}
	}
	conn := must(stock.Dial(sdk, "egress", stock.FlowControl, good))
	defer conn.Close()
	check(t, backend.SetDeadline(time.Now().Add(waitTimeout)))
	for _, size := range []int{1, 30_000} {
		must(conn.Write(make([]byte, size)))
		if got := must(backend.Read(make([]byte, datagramRead))); got != size {
			t.Errorf("a datagram of %d bytes arrived as %d", size, got)
		}
	}
	dials := n.Dials()
	if last := dials[len(dials)-1]; string(last.AppData) != good || last.Service != "egress" || last.DialerID != id {
		t.Errorf("the last dial is %+v", last)
	}
}

func TestBindingsAreKeptUpToDate(t *testing.T) {
	n := start(t, Config{})
	listener := sdkHosted(t, n, ziti.ListenOptions{Identity: "one", Cost: 7, Precedence: ziti.PrecedenceRequired})
	if got := n.Terminators(); len(got) != 1 || got[0].InstanceID != "one" || got[0].Cost != 7 || got[0].Precedence != PrecedenceRequired {
		t.Fatalf("terminators: %+v", got)
	}
	sdk, _ := join(t, n, "dialer")
	if _, err := stock.Dial(sdk, "echo", stock.FlowControl, ""); err == nil || !strings.Contains(err.Error(), "has no terminators for instanceId") {
		t.Errorf("a dial that names no instance: %v", err)
	}
	conn := must(sdk.DialWithOptions("echo", &ziti.DialOptions{Identity: "one", ConnectTimeout: waitTimeout}))
	defer conn.Close()
	expectEcho(t, conn, 100)

	check(t, listener.UpdateCostAndPrecedence(9, edge.PrecedenceFailed))
	check(t, listener.SendHealthEvent(false))
	eventually(t, "the update shows", func() bool {
		got := n.Terminators()[0]
		return got.Cost == 9 && got.Precedence == PrecedenceFailed && got.ChecksFailed == 1
	})
	check(t, listener.Close())
	eventually(t, "the terminator goes", func() bool { return len(n.Terminators()) == 0 })
}

func TestCircuitCrossesRoutersAndEndsWithEither(t *testing.T) {
	n := start(t, Config{Routers: make([]Endpoint, 2)})
	n.StopRouter(0)
	sdkHosted(t, n, ziti.ListenOptions{SdkFlowControl: new(stock.FlowControl)})
	check(t, n.StartRouter(0))
	config := must(stock.Enroll(must(n.AddIdentity(Identity{Name: "agent", Roles: []string{"dialer"}})).Token))
	sdk := must(ziti.NewContextWithOpts(config, &ziti.Options{
		RefreshInterval:     time.Hour,
		EdgeRouterUrlFilter: func(url string) bool { return strings.HasSuffix(url, n.routers[0].Advertised()) },
	}))
	defer sdk.Close()
	sdk.(*ziti.ContextImpl).CtrlClt.API.ControllerSupportsOidc()
	conn := dial(t, sdk, "echo", stock.FlowControl)
	expectEcho(t, conn, 100)
	n.StopRouter(1)
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || !conn.(edge.Conn).IsClosed() {
		t.Errorf("after the host's router went: %v", err)
	}
}
