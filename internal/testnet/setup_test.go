package testnet

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/openziti/sdk-golang/ziti"
	"github.com/sirupsen/logrus"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/stock"
)

const waitTimeout = 30 * time.Second

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func start(t *testing.T, config Config) *Network {
	t.Helper()
	t.Parallel()
	if !stock.FlowControl {
		// The SDK's retransmitter also races with a circuit's end, and on loopback it resends what is a millisecond late.
		config.resendDelay = time.Second
	}
	n, err := Start(config)
	check(t, err)
	t.Cleanup(n.Close)
	return n
}

// join logs in a new identity that has one role.
func join(t *testing.T, n *Network, role string) (*ziti.ContextImpl, string) {
	t.Helper()
	enrollment := must(n.AddIdentity(Identity{Name: role, Roles: []string{role}}))
	return stock.Join(t, enrollment.Token), enrollment.ID
}

// serve hands each connection of a listener to handle, and then closes it.
func serve(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// hosted adds a service that the role "dialer" may dial, and the router hosts.
func hosted(t *testing.T, n *Network, name string, handle func(net.Conn)) {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go serve(listener, handle)
	host := fmt.Sprintf(`{"protocol":"tcp","address":"127.0.0.1","port":%d}`, listener.Addr().(*net.TCPAddr).Port)
	check(t, n.PutServices(Service{Name: name, Dialers: []string{"dialer"}, RouterHosted: true, Configs: map[string]string{"host.v1": host}}))
}

func dial(t *testing.T, context ziti.Context, service string, flowControl bool) net.Conn {
	t.Helper()
	conn, err := stock.Dial(context, service, flowControl, "")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetReadDeadline(time.Now().Add(2*waitTimeout)))
	return conn
}

func random(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return content
}

func expectEcho(t *testing.T, conn net.Conn, size int) {
	t.Helper()
	sent, got := random(size), make([]byte, size)
	written := make(chan error, 1)
	go func() {
		_, err := io.Copy(conn, io.LimitReader(bytes.NewReader(sent), int64(size))) // in pieces
		written <- err
	}()
	_, err := io.ReadFull(conn, got)
	check(t, err)
	check(t, <-written)
	if !bytes.Equal(got, sent) {
		t.Fatal("the echo differs")
	}
}
