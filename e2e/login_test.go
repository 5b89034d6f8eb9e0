//go:build linux

package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// newAccountPod returns a pod with the token of a new service account, whose identity has the role namespace.
func newAccountPod(t *testing.T, issuer *harness.Issuer, namespace string) *harness.Pod {
	return issuer.NewPod(t, issuer.Token(t, issuer.AddAccount(t, namespace), harness.TokenOptions{}), harness.PodOptions{})
}

func TestServiceAccountsDialAndHostOnAReadOnlyFileSystem(t *testing.T) {
	withEachTokenKind(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		issuer := c.AddIssuer(t, harness.IssuerOptions{})
		pod, host := newAccountPod(t, issuer, harness.Agents), newAccountPod(t, issuer, harness.Hosts)
		c.PutServices(t, harness.HostedByPod("app", harness.Intercept("tcp", "app.ziti", 80), harness.Host("tcp", host.Serve(t, harness.AnyPort, harness.Reply("hosted")))))
		for _, p := range []*harness.Pod{pod, host} {
			p.Container.ReadOnly = []string{p.Volume}
			p.Sidecar(t, "run")
		}
		pod.AwaitAnswer(t, "app.ziti:80", "hosted")
		pod.Sidecar(t, "status").ExpectExit(t, 0, "system:serviceaccount:agents:")
		expectNoAdvertisedDials(t, c)
	})
}

func TestEveryCommandTakesALoginTokenOrCertificateFiles(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		c.AddService(t, "greeter", func(conn *net.TCPConn) { _, _ = conn.Write([]byte("hello")) })
		withCertificate, _ := c.NewCertificatePod(t, harness.Agents)
		for _, pod := range []*harness.Pod{newAccountPod(t, c.AddIssuer(t, harness.IssuerOptions{}), harness.Agents), withCertificate} {
			pod.Sidecar(t, "enroll").ExpectExit(t, 0)
			pod.Sidecar(t, "services").ExpectExit(t, 0, "gateway.ziti")
			pod.Sidecar(t, "dial", "greeter.ziti:80").ExpectExit(t, 0, "hello")
			pod.Sidecar(t, "exec", "--", "sh", "-c", "exit 42").ExpectExit(t, 42)
			pod.Sidecar(t, "doctor", "gateway.ziti:80").ExpectExit(t, 0, "took a dial")
		}
	})
}

func TestReplicasOfAnUnknownAccountEnrollItOnce(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		issuer, account := c.AddIssuer(t, harness.IssuerOptions{EnrollToToken: true}), harness.NewServiceAccount(harness.Agents)
		var pods []*harness.Pod
		for range 8 {
			pods = append(pods, issuer.NewPod(t, issuer.Token(t, account, harness.TokenOptions{}), harness.PodOptions{}))
		}
		for _, pod := range pods {
			pod.Sidecar(t, "run")
		}
		for _, pod := range pods {
			pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
		}
	})
}

func TestABadLoginTokenIsExplainedAndANewOneIsRead(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		issuer, other := c.AddIssuer(t, harness.IssuerOptions{}), c.AddIssuer(t, harness.IssuerOptions{})
		account := issuer.AddAccount(t, harness.Agents)
		good := issuer.Token(t, account, harness.TokenOptions{})
		type failure struct{ token, reason, words string }
		failures := []failure{
			{issuer.Token(t, account, harness.TokenOptions{Audience: "elsewhere"}), "token_rejected", `the signers want "ziti"`},
			{issuer.Token(t, account, harness.TokenOptions{Life: -time.Hour}), "token_expired", "has expired"},
			{issuer.Token(t, harness.NewServiceAccount(harness.Agents), harness.TokenOptions{}), "identity_rejected", "externalId"},
			{other.Token(t, account, harness.TokenOptions{}), "identity_rejected", "primary.extJwt"},
		}
		pod := issuer.NewPod(t, failures[0].token, harness.PodOptions{})
		sidecar := pod.Sidecar(t, "run")
		for _, f := range failures {
			pod.ProjectToken(t, f.token)
			pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, f.reason, f.words, "issuer.test", "system:serviceaccount:agents:", "expiry 20")
			pod.Sidecar(t, "wait", "--timeout=1s").ExpectFailure(t, exitIdentity, f.reason, f.words)
		}
		pod.ProjectToken(t, "\uFEFF"+good+"\r\n")
		pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
		if strings.Contains(sidecar.Output(), "eyJ") {
			t.Error("a token is in the log")
		}
	})
}

func TestLoginSettingsThatDoNotFitAreNamed(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Unset("ZITI_ENROLL_TOKEN")
		for flags, words := range map[string]string{
			"--login-token-file=t":                                  "needs --controller",
			"--controller=ziti.test":                                "needs --login-token-file, or --cert and --key",
			"--controller=http://ziti.test":                         "the address that the controller advertises",
			"--controller=ziti.test --login-token-file=t":           "needs --ca",
			"--controller=ziti.test --cert=c":                       "needs both --cert and --key",
			"--controller=ziti.test --login-token-file=t --cert=c":  "not both",
			"--controller=ziti.test --cert=c --key=k --identity=id": "cannot be used with --identity",
		} {
			pod.Sidecar(t, append([]string{"services"}, strings.Fields(flags)...)...).ExpectFailure(t, exitConfig, "bad_config", words)
		}
		pod.Sidecar(t, "services", "--controller=ziti.test", "--cert=/absent.crt", "--key=/absent.key", "--identity-wait=0").
			ExpectFailure(t, exitIdentity, "identity_invalid", "/absent.key")
	})
}

func TestInGitHubActionsTheTokenIsFetched(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		issuer := c.AddIssuer(t, harness.IssuerOptions{})
		account := issuer.AddAccount(t, harness.Agents)
		runner := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer job-secret" || r.FormValue("api-version") != "2.0" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			_ = json.NewEncoder(w).Encode(map[string]string{"value": issuer.Token(t, account, harness.TokenOptions{Audience: r.FormValue("audience")})})
		}))
		var err error
		runner.Listener, err = net.Listen("tcp", cluster.PublicIPv4+":8080")
		check(t, err)
		runner.Start()
		defer runner.Close()

		pod := issuer.NewPod(t, "", harness.PodOptions{Env: map[string]string{
			"ACTIONS_ID_TOKEN_REQUEST_URL": "http://" + cluster.PublicHost + ":8080/token?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "job-secret",
		}})
		pod.Unset("ZITI_SIDECAR_LOGIN_TOKEN_FILE")
		pod.Sidecar(t, "services").ExpectExit(t, 0, "gateway.ziti")
		pod.Sidecar(t, "services", "--login-audience=elsewhere", shortTimeout).ExpectFailure(t, exitIdentity, "token_rejected", "GitHub Actions", `audience "elsewhere"`)
		pod.Env["ACTIONS_ID_TOKEN_REQUEST_TOKEN"] = "stale"
		pod.Sidecar(t, "services", shortTimeout).ExpectFailure(t, exitIdentity, "token_rejected", "403", "id-token: write")
	})
}
