//go:build linux

package harness

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// healthAddress is where the sidecar's probes answer by default.
const healthAddress = "127.0.0.1:12496"

// PodOptions describes a pod. The zero value is an agent's pod on the platform.
type PodOptions struct {
	cluster.PodSpec
	// Identity gets a name if it has none, and the role Agents if Roles is nil.
	Identity testnet.Identity
	// Env adds to the platform's variables, or replaces them.
	Env map[string]string
	// Direct maps the controller's name to its ClusterIP in /etc/hosts and leaves that way open, for programs such as
	// `ziti tunnel` that know no split path. The variables of the split path are left out.
	Direct bool
}

// Pod is a pod with a new identity's token, in which nothing runs yet.
type Pod struct {
	*cluster.Pod
	Identity testnet.Enrollment
	// Env is the whole environment of the processes that are started from now on.
	Env map[string]string

	direct bool
}

// NewPod adds a pod.
func (c *Cluster) NewPod(t testing.TB, options PodOptions) *Pod {
	t.Helper()
	if options.Identity.Name == "" {
		options.Identity.Name = "pod-" + rand.Text()[:6]
	}
	if options.Identity.Roles == nil {
		options.Identity.Roles = []string{Agents}
	}
	p := c.newBarePod(t, options)
	p.Identity = c.AddIdentity(t, options.Identity)
	p.Env["ZITI_ENROLL_TOKEN"] = p.Identity.Token
	maps.Copy(p.Env, options.Env)
	return p
}

// newBarePod adds a pod that has the platform's variables, and no credential.
func (c *Cluster) newBarePod(t testing.TB, options PodOptions) *Pod {
	t.Helper()
	if options.IPv6 && !cluster.HasIPv6() {
		CannotRun(t, "the kernel has no IPv6")
	}
	if options.Direct {
		for _, hop := range append(c.underlay.Hops(cluster.KindRouter), cluster.Controller(0)) {
			options.Hosts += fmt.Sprintln(c.underlay.Address(hop).Addr(), hop.Host())
		}
	}
	inner, err := c.underlay.NewPod(options.PodSpec)
	must(t, err)
	p := &Pod{Pod: inner, Env: inner.Environment(), direct: options.Direct}
	if options.Direct {
		p.Unset("ZITI_ENROLLMENT_CONTROLLER_RESOLVE_HOST", "ZITI_ENROLLMENT_CONTROLLER_PORT", "ZITI_ENROLLMENT_DNS_UPSTREAM",
			"ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST", "ZITI_RUNTIME_CONTROLLER_PORT")
	}
	p.Env["PATH"], p.Env["HOME"] = os.Getenv("PATH"), t.TempDir()
	return p
}

// Unset removes variables from Env.
func (p *Pod) Unset(names ...string) {
	for _, name := range names {
		delete(p.Env, name)
	}
}

// IdentityFile is where the platform's variables put the identity.
func (p *Pod) IdentityFile() string { return filepath.Join(p.Volume, "agent.json") }

// WriteFile writes a file in the pod's volume, and returns its path.
func (p *Pod) WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(p.Volume, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Exec starts any program in the pod.
func (p *Pod) Exec(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = cluster.Environ(p.Env)
	process, err := start(t, p.Container, cmd)
	must(t, err)
	return process
}

// Sidecar starts the binary under test.
func (p *Pod) Sidecar(t testing.TB, args ...string) *Process {
	t.Helper()
	return p.Exec(t, SidecarBinary(), args...)
}

// SidecarBinary is the path of the binary under test.
func SidecarBinary() string { return os.Getenv(sidecarVariable) }

// Enroll runs `enroll` to success. Then the controller's ClusterIP refuses the pod, unless it is Direct.
func (p *Pod) Enroll(t testing.TB) {
	t.Helper()
	p.Sidecar(t, "enroll").ExpectExit(t, 0)
	must(t, p.SetEnrolling(p.direct))
}

// Up enrolls, starts `run` with the given flags, and returns it once it is ready.
func (p *Pod) Up(t testing.TB, flags ...string) *Process {
	t.Helper()
	p.Enroll(t)
	sidecar := p.Sidecar(t, append([]string{"run"}, flags...)...)
	Eventually(t, "readiness", func() error {
		if !sidecar.Running() {
			t.Fatalf("run exited with %d", sidecar.ExitCode())
		}
		return p.probeIs("/readyz", http.StatusOK, nil)
	})
	return sidecar
}

// Probe fetches a path of the sidecar's health address from inside the pod.
func (p *Pod) Probe(path string) (status int, body string, err error) {
	ctx, cancel := timeoutContext()
	defer cancel()
	return p.Get(ctx, "http://"+healthAddress+path)
}

// AwaitProbe waits until a path answers with the status, and with each of the texts in its body.
func (p *Pod) AwaitProbe(t testing.TB, path string, status int, texts ...string) {
	t.Helper()
	Eventually(t, path, func() error { return p.probeIs(path, status, texts) })
}

func (p *Pod) probeIs(path string, want int, texts []string) error {
	status, body, err := p.Probe(path)
	if err != nil {
		return err
	}
	if status != want || contains(body, texts) != nil {
		return fmt.Errorf("status %d with %q, want %d with %q", status, body, want, texts)
	}
	return nil
}

// Ziti starts the real `ziti` binary in the pod, with every capability. The test must have set Options.NeedsReal.
func (p *Pod) Ziti(t testing.TB, args ...string) *Process {
	t.Helper()
	if !Real() {
		t.Fatal("a test that runs ziti must set Options.NeedsReal")
	}
	cmd := exec.Command(os.Getenv(zitiVariable), args...)
	// iptables would lock a file that belongs to the machine.
	cmd.Env = append(cluster.Environ(p.Env), "XTABLES_LOCKFILE="+filepath.Join(p.Env["HOME"], "xtables.lock"))
	unconfined := p.Container
	unconfined.Confined = false
	process, err := start(t, unconfined, cmd)
	must(t, err)
	return process
}

// ZitiTunnel starts `ziti tunnel MODE` in a Direct pod, after enrolling with ziti if the pod has no identity yet.
func (p *Pod) ZitiTunnel(t testing.TB, mode string, args ...string) *Process {
	t.Helper()
	if _, err := os.Stat(p.IdentityFile()); err != nil {
		token := p.WriteFile(t, "agent.jwt", p.Identity.Token)
		p.Ziti(t, "edge", "enroll", "--jwt", token, "--out", p.IdentityFile(), "--keyAlg", "EC").ExpectExit(t, 0)
	}
	return p.Ziti(t, append([]string{"tunnel", mode, "--identity", p.IdentityFile(), "--svcPollRate", "1"}, args...)...)
}
