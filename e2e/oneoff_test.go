//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

func startCommand(t *testing.T, pod *harness.Pod, cmd *exec.Cmd) *sandbox.Process {
	t.Helper()
	cmd.Env = cluster.Environ(pod.Env)
	process, err := pod.Start(cmd)
	check(t, err)
	t.Cleanup(process.Kill)
	return process
}

func startWithInput(t *testing.T, pod *harness.Pod, input io.Reader, program string, args ...string) *sandbox.Process {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stdin = input
	return startCommand(t, pod, cmd)
}

// expectEnd expects exactly that on standard output, and nothing on standard error.
func expectEnd(t *testing.T, process *sandbox.Process, code int, stdout string) {
	t.Helper()
	harness.Receive(t, "the command's end", process.Done())
	if process.ExitCode() != code || process.Stdout() != stdout || process.Stderr() != "" {
		t.Errorf("exit %d with %.100q, want %d with %.100q; standard error: %s", process.ExitCode(), process.Stdout(), code, stdout, process.Stderr())
	}
}

func awaitStdout(t *testing.T, process *sandbox.Process, text string) {
	t.Helper()
	harness.Eventually(t, text, func() error {
		if !strings.Contains(process.Stdout(), text) {
			return fmt.Errorf("got %q", process.Output())
		}
		return nil
	})
}

func TestServicesListsWhatTheIdentityMayDo(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		ours := harness.HostedByPod("ours", harness.Intercept("udp", "*.ours.ziti,192.0.2.0/24", 53), `{"protocol":"udp","address":"localhost","port":5353}`)
		c.PutServices(t, ours)
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true}, Identity: testnet.Identity{Roles: []string{harness.Agents, harness.Hosts}}})
		expectEnd(t, startWithInput(t, pod, nil, harness.SidecarBinary(), "services"), 0, ""+ // it enrolls first
			"SERVICE  MAY        ADDRESSES                 PROTOCOLS  PORTS   BACKENDS\n"+
			"gateway  dial       gateway.ziti              tcp        80,443  -\n"+
			"ours     dial,host  *.ours.ziti,192.0.2.0/24  udp        53      localhost:5353/udp\n")

		var list struct {
			Services []struct {
				Name                                  string
				Dial, Host                            bool
				Addresses, Protocols, Ports, Backends []string
			}
		}
		check(t, json.Unmarshal([]byte(pod.Sidecar(t, "services", "--json").ExpectExit(t, 0).Stdout()), &list))
		const want = "[{gateway true false [gateway.ziti] [tcp] [80 443] []} {ours true true [*.ours.ziti 192.0.2.0/24] [udp] [53] [localhost:5353/udp]}]"
		if got := fmt.Sprint(list.Services); got != want {
			t.Errorf("got %s", got)
		}

		c.Break(t, cluster.Ingress(), cluster.Refused)
		pod.Sidecar(t, "services", shortTimeout).ExpectFailure(t, exitUnderlay, "controller_unreachable")
		c.Heal(t, cluster.Ingress())
		c.DeleteIdentity(t, pod.Identity.ID)
		pod.Sidecar(t, "services", "--timeout=10m").ExpectFailure(t, exitIdentity, "identity_rejected")
	})
}

func TestDialIsWholeOrFails(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddService(t, "echo", harness.Echo)
		c.PutServices(t, harness.HostedByNobody("orphan", harness.Intercept("tcp", "orphan.ziti", 80)))
		pod := newProxyPod(t, c)
		pod.Enroll(t)
		dial := func(input io.Reader, target string) *sandbox.Process {
			return startWithInput(t, pod, input, harness.SidecarBinary(), "dial", target)
		}
		bulk := strings.Repeat("0123456789", 1<<20)
		byName, byService := dial(strings.NewReader(bulk), "echo.ziti:80"), dial(strings.NewReader("short"), "echo")
		expectEnd(t, byName, 0, bulk)
		expectEnd(t, byService, 0, "short")
		pod.Sidecar(t, "dial", "orphan.ziti:80").ExpectFailure(t, exitOverlay, "no_host")
		pod.Sidecar(t, "dial", servePublic(t, c)).ExpectFailure(t, exitOverlay, "no_service")

		endless, keyboard, err := os.Pipe()
		check(t, err)
		defer keyboard.Close()
		defer endless.Close()
		broken := dial(endless, "echo.ziti:80")
		_, err = keyboard.WriteString("typed")
		check(t, err)
		awaitStdout(t, broken, "typed")
		c.Stop(cluster.Router(0))
		harness.Receive(t, "the end of dial", broken.Done())
		if broken.ExitCode() == 0 || !strings.Contains(broken.Stderr(), "broke off") {
			t.Errorf("exit %d after its router was lost: %s", broken.ExitCode(), broken.Stderr())
		}
	})
}

func TestExecGivesAccessAndLeavesNothingBehind(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		ours := hostedAs("ours", "host.v1", `{"protocol":"tcp","address":"localhost","port":1}`)
		ours.Binders, ours.Configs["proxy.v1"] = []string{harness.Agents}, `{"port":8001,"protocols":["tcp"]}`
		c.PutServices(t, ours)
		pod := newProxyPod(t, c)
		pod.Enroll(t)
		run := func(script string, flags ...string) *sandbox.Process {
			args := append(append([]string{"exec"}, flags...), "--", "sh", "-c", script)
			return startWithInput(t, pod, strings.NewReader("input "), harness.SidecarBinary(), args...)
		}

		const untilSignal = `trap 'echo USR1' USR1; trap 'curl -sS http://gateway.ziti/; exit 3' TERM; echo started; while :; do sleep 0.05; done`
		long := run(untilSignal)
		awaitStdout(t, long, "started")
		expectEnd(t, run("cat; curl -sS http://127.0.0.1:8002/; exit 42", "--forward=8002=gateway.ziti:443"), 42, "input "+harness.Answer)
		expectEnd(t, run("kill -KILL $$"), 128+int(syscall.SIGKILL), "")
		expectTurnedAway(t, pod, "127.0.0.1:8001", "127.0.0.1:8002", "127.0.0.1:12496")
		if terminators := c.Terminators(t, "ours"); len(terminators) > 0 {
			t.Errorf("exec hosts: %v", terminators)
		}
		check(t, long.Signal(syscall.SIGUSR1))
		awaitStdout(t, long, "USR1")
		check(t, long.Signal(syscall.SIGTERM)) // the command keeps its access while it cleans up
		expectEnd(t, long, 3, "started\nUSR1\n"+harness.Answer)

		ended := filepath.Join(t.TempDir(), "ended")
		orphaned := run(`trap 'touch ` + ended + `; exit' TERM; echo started; while :; do sleep 0.05; done`)
		awaitStdout(t, orphaned, "started")
		orphaned.Kill()
		harness.Eventually(t, "the command's end", func() error { return unix.Access(ended, unix.F_OK) })

		pod.Sidecar(t, "exec", shortTimeout, "--forward=8002=absent.ziti:80", "--", "true").ExpectFailure(t, exitOverlay, "no_service", "absent.ziti")
		pod.Sidecar(t, "exec", "--", "no-such-program").ExpectFailure(t, exitConfig, "bad_config", "no-such-program")
		files, err := filepath.Glob(filepath.Join(pod.Volume, "*.addresses"))
		if len(files) > 0 || err != nil {
			t.Errorf("left behind: %v, %v", files, err)
		}
	})
}

func TestExecSharesTheTerminal(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := newProxyPod(t, c)
		keyboard, terminal := openTerminal(t)
		const countInterrupts = `
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("terminal", sys.stdin.isatty(), flush=True)
while not seen: pass
time.sleep(0.5)
print(input(), len(seen))`
		cmd := exec.Command(harness.SidecarBinary(), "exec", "--", needProgram(t, "python3"), "-c", countInterrupts)
		cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		process := startCommand(t, pod, cmd)
		awaitStdout(t, process, "terminal")
		_, err := keyboard.WriteString("\x03interrupts\n")
		check(t, err)
		expectEnd(t, process, 0, "terminal True\ninterrupts 1\n")
	})
}
