//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// pollOften keeps a test that waits for many changes short.
const pollOften = "--service-poll-rate=200ms"

// selfNaming describes a service that the router hosts, and that replies to HTTP with its own name.
func selfNaming(t *testing.T, c *harness.Cluster, name, intercept string) testnet.Service {
	t.Helper()
	return harness.HostedByRouter(name, intercept, harness.Host("tcp", c.Serve(t, harness.AnyPort, harness.Reply(name))))
}

// interceptRange is harness.Intercept for one range of ports.
func interceptRange(protocols, addresses string, low, high int) string {
	return strings.Replace(harness.Intercept(protocols, addresses, low), fmt.Sprint(`"high":`, low), fmt.Sprint(`"high":`, high), 1)
}

// withFields adds fields to a JSON object.
func withFields(config, fields string) string {
	return strings.TrimSuffix(config, "}") + "," + fields + "}"
}

// expectReplies makes one request to each "host:port", and expects the reply that it maps to.
func expectReplies(t *testing.T, pod *harness.Pod, replies map[string]string) {
	t.Helper()
	for address, want := range replies {
		if err := pod.Answers(address, want); err != nil {
			t.Errorf("%s: %v", address, err)
		}
	}
}

// expectTurnedAway expects a request to each "host:port" to be refused or reset.
func expectTurnedAway(t *testing.T, pod *harness.Pod, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		conn, err := pod.DialContext(t.Context(), "tcp", address)
		var reply []byte
		if err == nil {
			reply, err = requestOn(conn)
			_ = conn.Close()
		}
		if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s replied %q and %v, want a refusal or a reset", address, reply, err)
		}
	}
}

// requestOn makes an HTTP request on conn, and returns the whole reply.
func requestOn(conn net.Conn) ([]byte, error) {
	if err := conn.SetDeadline(time.Now().Add(harness.WaitTimeout)); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return nil, err
	}
	return io.ReadAll(conn)
}

// reportOf is the `status` of the pod's sidecar.
func reportOf(t *testing.T, pod *harness.Pod) (report status.Report) {
	t.Helper()
	check(t, json.Unmarshal([]byte(pod.Sidecar(t, "status", "--json", "--connections").ExpectExit(t, 0).Stdout()), &report))
	return report
}

// awaitListed waits until the pod's sidecar has exactly the named services.
func awaitListed(t *testing.T, pod *harness.Pod, names ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the services ", names), func() error {
		var listed []string
		for _, service := range reportOf(t, pod).Services {
			listed = append(listed, service.Name)
		}
		if !slices.Equal(listed, slices.Sorted(slices.Values(names))) {
			return fmt.Errorf("the sidecar has %q", listed)
		}
		return nil
	})
}

// startReady starts the sidecar with any command, and returns it once it is ready.
func startReady(t *testing.T, pod *harness.Pod, args ...string) *harness.Process {
	t.Helper()
	sidecar := pod.Sidecar(t, args...)
	pod.AwaitProbe(t, "/readyz", http.StatusOK)
	return sidecar
}

// newHostingPod adds a pod that may bind the services of harness.HostedByPod.
func newHostingPod(t *testing.T, c *harness.Cluster, spec cluster.PodSpec) *harness.Pod {
	t.Helper()
	return c.NewPod(t, harness.PodOptions{PodSpec: spec, Identity: testnet.Identity{Name: "host", Roles: []string{harness.Hosts}}})
}

// hostAndDial adds services, starts the sidecar in host, and returns a ready pod that may dial them.
func hostAndDial(t *testing.T, c *harness.Cluster, host *harness.Pod, services ...testnet.Service) *harness.Pod {
	t.Helper()
	c.PutServices(t, services...)
	host.Up(t, pollOften)
	pod := c.NewPod(t, harness.PodOptions{})
	pod.Up(t, pollOften)
	c.AwaitHosted(t, services...)
	return pod
}

func expectNoAdvertisedDials(t *testing.T, c *harness.Cluster) {
	t.Helper()
	if count := c.RefusedAdvertisedDials(t); count != 0 {
		t.Errorf("%d dials to the advertised port", count)
	}
}

func readIdentity(t *testing.T, pod *harness.Pod) []byte {
	t.Helper()
	content, err := os.ReadFile(pod.IdentityFile())
	check(t, err)
	return content
}

// expectStillEchoing sends a word on a connection to harness.Echo, and expects it back.
func expectStillEchoing(t *testing.T, conn net.Conn) {
	t.Helper()
	check(t, conn.SetDeadline(time.Now().Add(harness.WaitTimeout)))
	check(t, streamWord("still there", conn, conn))
}

// openTerminal returns the two sides of a new pseudo-terminal.
func openTerminal(t *testing.T) (outer, terminal *os.File) {
	t.Helper()
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		harness.CannotRun(t, "no pseudo-terminal: "+err.Error())
	}
	t.Cleanup(func() { _ = outer.Close() })
	check(t, unix.IoctlSetPointerInt(int(outer.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(outer.Fd()), unix.TIOCGPTN)
	check(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	return outer, terminal
}

// awaitLookup waits until a name has an address.
func awaitLookup(t *testing.T, pod *harness.Pod, name string) {
	t.Helper()
	harness.Eventually(t, "an address for "+name, func() error {
		_, err := pod.Lookup(t.Context(), name)
		return err
	})
}

// tellPeer is a backend that replies with the address that its client appears from.
func tellPeer(conn *net.TCPConn) { _, _ = io.WriteString(conn, conn.RemoteAddr().String()) }

// applicationIn is another container of pod, with no variable and no capability.
func applicationIn(pod *harness.Pod) *harness.Pod {
	application := &harness.Pod{Pod: new(*pod.Pod)}
	application.Container.Capabilities = nil
	return application
}

// buildGo builds a package or a file without cgo, and returns the program's path.
func buildGo(t *testing.T, source string) string {
	t.Helper()
	built := filepath.Join(t.TempDir(), "program")
	cmd := exec.Command(needProgram(t, "go"), "build", "-o", built, source)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return built
}

func randomBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return content
}

// needProgram returns the path of a program that the test needs.
func needProgram(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		harness.CannotRun(t, err.Error())
	}
	return path
}
