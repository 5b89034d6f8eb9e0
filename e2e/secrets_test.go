//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// everyView returns all that a running sidecar's pod can be asked, by how it was asked.
func everyView(t *testing.T, pod *harness.Pod, target string) map[string]string {
	t.Helper()
	views := map[string]string{}
	for _, command := range []string{
		"status --connections", "status --connections --json", "doctor --timeout=5s " + target, "doctor --json --timeout=5s " + target, "wait --timeout=1s " + target,
	} {
		process := pod.Sidecar(t, strings.Fields(command)...)
		if process.Wait(t) == exitConfig {
			t.Fatalf("%s: %s", command, process.Output())
		}
		views[command] = process.Output()
	}
	for _, path := range []string{"/readyz", "/metrics"} {
		_, body, err := pod.Probe(path)
		check(t, err)
		views[path] = body
	}
	return views
}

// issuedTokens records every token that the test network's controller gives out, and quotes the caller's own
// credentials back in an error once quoting is closed, as a careless proxy would.
type issuedTokens struct {
	quoting chan struct{}

	mu     sync.Mutex
	tokens []string
}

func (s *issuedTokens) hook(w http.ResponseWriter, r *http.Request, api http.Handler) {
	select {
	case <-s.quoting:
		if credentials := r.Header.Get("Authorization") + r.Header.Get("zt-session"); credentials != "" {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":{"code":"QUOTED","message":%q}}`, "cannot serve "+credentials)
			return
		}
	default:
	}
	reply := httptest.NewRecorder()
	api.ServeHTTP(reply, r)
	s.mu.Lock()
	for _, match := range regexp.MustCompile(`"\w*token": ?"([^"]+)"`).FindAllStringSubmatch(reply.Body.String(), -1) {
		s.tokens = append(s.tokens, match[1])
	}
	s.mu.Unlock()
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}

// privateKeyLines returns the lines of the private key in a pod's identity file.
func privateKeyLines(t *testing.T, pod *harness.Pod) []string {
	var file struct{ ID struct{ Key string } }
	check(t, json.Unmarshal(readIdentity(t, pod), &file))
	return slices.DeleteFunc(strings.Split(file.ID.Key, "\n"), func(line string) bool { return len(line) < 32 })
}

func TestNoSecretAppearsInAnyOutput(t *testing.T) {
	options := harness.Options{AccessTokenLife: 6 * time.Second}
	if !harness.Real() {
		options.NeedsTestnet = "hooks on the API"
	}
	withEachTokenKind(t, options, func(t *testing.T, c *harness.Cluster) {
		issued := &issuedTokens{quoting: make(chan struct{})}
		if !harness.Real() {
			c.Testnet(t).SetHook(issued.hook)
		}
		r, outputs := newStreamRig(t, c), map[string]string{}
		fresh := c.NewPod(t, harness.PodOptions{})
		outputs["doctor with a token"] = fresh.Sidecar(t, "doctor", "--log-level=debug").ExpectExit(t, 0).Output()
		outputs["enroll"] = fresh.Sidecar(t, "enroll", "--log-level=debug").ExpectExit(t, 0).Output()
		outputs["a token as an argument"] = fresh.Sidecar(t, "status", fresh.Identity.Token).ExpectExit(t, exitConfig).Output()
		outputs["a token as a value"] = fresh.Sidecar(t, "run", "--pool", fresh.Identity.Token).ExpectExit(t, exitConfig).Output()
		secrets := slices.Concat([]string{"eyJ", "PRIVATE KEY"}, privateKeyLines(t, fresh), privateKeyLines(t, r.dialer), privateKeyLines(t, r.host))

		old := storedCertificate(t, r.dialer)
		c.RequestRenewal(t, r.dialer.Identity.ID)
		r.dialer.Env["ZITI_SIDECAR_LOG_LEVEL"] = "debug"
		r.run(t, "--log-level=debug", "--log-connections")
		awaitRenewal(t, r.dialer, old)
		r.await(t)
		r.openEach(t)
		maps.Copy(outputs, everyView(t, r.dialer, streamBySidecar+".ziti:80"))
		c.Stop(cluster.Router(0))
		c.Start(t, cluster.Router(0))
		r.await(t)
		if !harness.Real() {
			r.hosting.AwaitOutput(t, "session refreshed")
			close(issued.quoting)
			r.hosting.AwaitOutput(t, "cannot serve")
			outputs["status of a failure"] = r.host.Sidecar(t, "status", "--json").ExpectExit(t, 0).Output()
		}
		c.DeleteIdentity(t, r.dialer.Identity.ID)
		for name, sidecar := range map[string]*harness.Process{"the dialler's log": r.dialing, "the host's log": r.hosting} {
			sidecar.Terminate(t)
			outputs[name] = sidecar.Output()
		}

		issued.mu.Lock()
		defer issued.mu.Unlock()
		if !harness.Real() && len(issued.tokens) == 0 {
			t.Fatal("no token was seen, so none can be looked for")
		}
		for name, output := range outputs {
			for _, secret := range slices.Concat(secrets, privateKeyLines(t, r.dialer), issued.tokens) {
				if tail := secret[max(0, len(secret)-24):]; strings.Contains(output, tail) {
					t.Errorf("%s has the secret that ends in %q", name, tail)
				}
			}
		}
	})
}

func TestNamesFromTheNetworkStayText(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const name = "odd\"} 1\nforged 1\r\x1b[2J\u009b\u202e%s\\"
		c.PutServices(t,
			harness.HostedByNobody("orphan "+name, harness.Intercept("tcp", "orphan.ziti", 80)),
			harness.HostedByPod("refused "+name, harness.Intercept("tcp", "refused.ziti", 80), harness.Host("tcp", netip.MustParseAddrPort("127.0.0.1:1"))),
			harness.HostedByRouter("echo "+name, harness.Intercept("tcp", "echo.ziti", 80), harness.Host("tcp", c.Serve(t, harness.AnyPort, harness.Echo))),
			harness.HostedByNobody("tie "+name, harness.Intercept("tcp", "echo.ziti", 80)),
		)
		pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Name: "pod " + name, Roles: []string{harness.Agents, harness.Hosts}}})
		for _, format := range []string{"text", "json"} {
			sidecar := pod.Up(t, "--log-format", format, "--log-level=debug", "--log-connections")
			conn := pod.Dial(t, "echo.ziti:80")
			check(t, streamWord("word", conn, conn))
			expectStreamRefused(t, pod, "orphan.ziti:80")
			expectStreamRefused(t, pod, "refused.ziti:80")
			views := everyView(t, pod, "orphan.ziti:80")
			check(t, conn.Close())
			sidecar.Terminate(t)
			views["log as "+format] = sidecar.Output()
			for how, view := range views {
				odd := strings.ContainsFunc(view, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
				if shown := how == "/readyz" || strings.Contains(view, "forged"); odd || !shown || strings.Contains(view, "\nforged") {
					t.Errorf("%s must show the name, and as text: %q", how, view)
				}
			}
			for line := range bytes.Lines([]byte(views["log as json"])) {
				if !json.Valid(line) {
					t.Errorf("a line of the log is not JSON: %q", line)
				}
			}
		}
	})
}
