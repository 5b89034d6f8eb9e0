//go:build linux

package e2e

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// addWebsite serves handler at https://NAME.ziti/ and http://NAME.ziti/, and has the pod's clients trust its certificate.
func addWebsite(t *testing.T, c *harness.Cluster, pod *harness.Pod, name string, handler http.Handler) {
	t.Helper()
	ca, err := pki.NewRoot("website")
	check(t, err)
	leaf, err := ca.NewLeaf(name, name+".ziti")
	check(t, err)
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.TLS = &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}}
	secure.StartTLS()
	for port, server := range map[int]*httptest.Server{80: plain, 443: secure} {
		t.Cleanup(server.Close)
		backend := netip.MustParseAddrPort(server.Listener.Addr().String())
		c.PutServices(t, harness.HostedByRouter(fmt.Sprint(name, port), harness.Intercept("tcp", name+".ziti", port), harness.Host("tcp", backend)))
	}
	bundle := pod.WriteFile(t, "website.pem", pki.PEM(ca.TLS().Leaf))
	for _, variable := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		pod.Env[variable] = bundle
	}
}

func TestRealHTTPClientsFindTheProxyOfExec(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := newProxyPod(t, c)
		addWebsite(t, c, pod, "site", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "tls=%t ", r.TLS != nil) }))
		outside := servePublic(t, c)
		pod.Enroll(t)
		pod.Env["NO_PROXY"] = ".ziti" // inherited, it would lead around the overlay

		for name, command := range map[string]func(*testing.T) []string{
			"curl":   func(t *testing.T) []string { return []string{needProgram(t, "curl"), "-sS"} },
			"Python": func(t *testing.T) []string { return []string{needProgram(t, "python3"), "testdata/clients/get.py"} },
			"Node":   func(t *testing.T) []string { return []string{needProgram(t, "node"), "testdata/clients/get.mjs"} },
			"Go":     func(t *testing.T) []string { return []string{buildGo(t, "testdata/clients/get.go")} },
		} {
			t.Run(name, func(t *testing.T) {
				args := append(append([]string{"exec", "--"}, command(t)...), "http://site.ziti/", "https://site.ziti/", "http://"+outside+"/")
				expectStdout(t, pod.Sidecar(t, args...), "tls=false tls=true direct")
			})
		}
	})
}

func TestGitClonesAndPushesOverHTTPS(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod, git, root := newProxyPod(t, c), needProgram(t, "git"), t.TempDir()
		pod.Exec(t, git, "init", "--bare", "--initial-branch=main", filepath.Join(root, "repo.git")).ExpectExit(t, 0)
		backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"}}
		addWebsite(t, c, pod, "git", backend)
		pod.Env["WORK"] = t.TempDir()
		pod.Sidecar(t, "exec", "--", "sh", "-ec", `cd "$WORK"
			git clone https://git.ziti/repo.git first
			head -c 500000 /dev/urandom > first/blob
			git -C first add blob
			git -C first -c user.name=test -c user.email=test@example.test commit -m blob
			git -C first push origin HEAD:main`).ExpectExit(t, 0)

		pod.Up(t, proxyFlags()...)
		pod.Exec(t, "sh", "-ec", `cd "$WORK"
			git -c http.https://git.ziti/.proxy=http://`+proxyAddress+` clone https://git.ziti/repo.git second
			cmp first/blob second/blob`).ExpectExit(t, 0)
	})
}

// digestOverSSH is an SSH server whose every command prints the SHA-256 of its input, and exits with 7.
func digestOverSSH(t *testing.T) harness.Handler {
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	check(t, err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	return func(conn *net.TCPConn) {
		_, channels, global, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(global)
		for offered := range channels {
			channel, requests, err := offered.Accept()
			if err != nil {
				return
			}
			for request := range requests {
				_ = request.Reply(request.Type == "exec", nil)
				if request.Type == "exec" {
					digest := sha256.New()
					_, _ = io.Copy(digest, channel)
					fmt.Fprintf(channel, "%x", digest.Sum(nil))
					_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{7}))
					_ = channel.Close()
				}
			}
		}
	}
}

func TestSSHUsesDialAsItsProxyCommand(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := newProxyPod(t, c)
		c.PutServices(t, harness.HostedByRouter("ssh", harness.Intercept("tcp", "*.build.ziti", 22), harness.Host("tcp", c.Serve(t, harness.AnyPort, digestOverSSH(t)))))
		input := strings.Repeat("0123456789", 300_000)
		session := startWithInput(t, pod, strings.NewReader(input), needProgram(t, "ssh"), "-F", os.DevNull, "-o", "StrictHostKeyChecking=no",
			"-o", "UserKnownHostsFile="+os.DevNull, "-o", "LogLevel=ERROR", "-o", "ProxyCommand="+harness.SidecarBinary()+" dial %h:%p", "one.build.ziti", "digest")
		expectEnd(t, session, 7, fmt.Sprintf("%x", sha256.Sum256([]byte(input))))
	})
}
