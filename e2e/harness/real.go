//go:build linux

package harness

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

// realNetwork is a real controller and router, run from a copy of the bootstrapped state.
type realNetwork struct {
	t        *testing.T // owns the processes
	underlay *cluster.Cluster
	dir      string
	client   *http.Client

	mu        sync.Mutex // serialises the overlay's methods
	session   string
	processes map[string]*Process // by ziti's command
	services  map[string]*realService
	types     map[string]string // ids of config types, by name
	policies  map[string]bool
}

func startReal(t *testing.T, underlay *cluster.Cluster, options Options) *realNetwork {
	t.Helper()
	r := &realNetwork{
		t: t, underlay: underlay, dir: filepath.Join(t.TempDir(), "ziti"),
		processes: map[string]*Process{}, services: map[string]*realService{}, policies: map[string]bool{},
	}
	must(t, os.CopyFS(r.dir, os.DirFS(singleState())))
	must(t, r.configure(options))
	root, err := os.ReadFile(filepath.Join(r.dir, "pki/root-ca/certs/root-ca.cert"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	r.client = &http.Client{Timeout: Patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: cluster.Controller(0).Host()},
		IdleConnTimeout: time.Second, // less than the controller's, whose close would race a request
	}}
	must(t, r.StartController(0))
	must(t, r.setUpPolicies())
	must(t, r.StartRouter(0))
	return r
}

// configure moves quickstart's controller and router to their places in the cluster.
func (r *realNetwork) configure(options Options) error {
	lifetimes := ""
	for key, life := range map[string]time.Duration{"accessTokenDuration": options.AccessTokenLife, "refreshTokenDuration": options.RefreshTokenLife} {
		if life != 0 {
			lifetimes += fmt.Sprintf("    %s: %s\n", key, life)
		}
	}
	controller := []string{"0.0.0.0", r.underlay.Address(cluster.Controller(0)).Addr().String()}
	if lifetimes != "" {
		controller = append(controller, "\nedge:\n", "\nedge:\n  oidc:\n"+lifetimes)
	}
	if options.Legacy {
		controller = append(controller, "- binding: edge-oidc", "- binding: health-checks")
		if options.AccessTokenLife != 0 {
			controller = append(controller, "sessionTimeout: 30m", "sessionTimeout: "+options.AccessTokenLife.String())
		}
	}
	return errors.Join(r.rewrite("controller", controller...), r.rewrite("router",
		"0.0.0.0", r.underlay.Address(cluster.Router(0)).Addr().String(),
		":"+quickstartRouterPort, fmt.Sprint(":", cluster.AdvertisedPort),
		"mode: host", "svcPollRate: 1s\n      mode: host"))
}

// rewrite makes the configuration of ziti's controller or router command from quickstart's, by pairs of old and new text.
func (r *realNetwork) rewrite(command string, pairs ...string) error {
	pattern := map[string]string{"controller": "ctrl.yaml", "router": "router-*.yaml"}[command]
	if ZitiMajor() >= 2 {
		pattern = filepath.Join(firstInstance, pattern)
	}
	found, _ := filepath.Glob(filepath.Join(r.dir, pattern)) // the pattern is well formed
	if len(found) != 1 {
		return fmt.Errorf("quickstart left %d files like %s", len(found), pattern)
	}
	content, err := os.ReadFile(found[0])
	if err != nil {
		return err
	}
	text := strings.ReplaceAll(string(content), singleState(), r.dir)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			return fmt.Errorf("this ziti's %s has no %q", pattern, pairs[i])
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return os.WriteFile(filepath.Join(r.dir, command+".yml"), []byte(text), 0o600)
}

// run starts ziti's controller or router command, unless it runs, and waits until it is ready.
func (r *realNetwork) run(command string, ready func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if process := r.processes[command]; process != nil && process.Running() {
		return nil
	}
	cmd := exec.Command(os.Getenv(zitiVariable), command, "run", filepath.Join(r.dir, command+".yml"))
	cmd.Env = []string{"HOME=" + r.dir, "TMPDIR=" + os.TempDir()}
	process, err := start(r.t, sandbox.Container{}, cmd)
	if err != nil {
		return err
	}
	r.processes[command] = process
	if err := poll(Patience, ready); err != nil {
		return fmt.Errorf("the %s did not start: %w", command, err)
	}
	return nil
}

func (r *realNetwork) kill(command string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.processes[command].Kill()
}

func (r *realNetwork) StartController(int) error { return r.run("controller", r.takesWrites) }
func (r *realNetwork) StopController(int)        { r.kill("controller") }
func (r *realNetwork) StopRouter(int)            { r.kill("router") }

// StartRouter waits for the router's port and, if the controller runs, until that lists the router's address.
func (r *realNetwork) StartRouter(int) error {
	return r.run("router", func() error {
		if !r.processes["controller"].Running() {
			return nil // a router opens no port before it has reached a controller
		}
		conn, err := net.Dial("tcp", r.underlay.Address(cluster.Router(0)).String())
		if err != nil {
			return err
		}
		_ = conn.Close()
		routers, err := list[realRouter](r, "edge-routers")
		if err == nil && (len(routers[0].SupportedProtocols) == 0 || routers[0].SyncStatus != "SYNC_DONE") {
			err = fmt.Errorf("the controller lists it as %+v", routers[0])
		}
		return err
	})
}
