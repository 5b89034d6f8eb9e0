//go:build linux

package e2e

import (
	"encoding/base64"
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// inputHabits are what editors, shells and templates do to a value.
func inputHabits() map[string]func(string) string {
	return map[string]func(string) string{
		"BOM and CRLF":  func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") + "\r\n" },
		"double quotes": func(s string) string { return `"` + s + `"` + "\n" },
		"single quotes": func(s string) string { return " '" + s + "' " },
		"spaces":        func(s string) string { return " \t" + s + "  \n\n" },
	}
}

// asUTF16 saves text as Windows PowerShell's > does.
func asUTF16(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text + "\r\n")) {
		out = binary.LittleEndian.AppendUint16(out, unit)
	}
	return string(out)
}

func expectInputWorks(t *testing.T, pod *harness.Pod) {
	t.Helper()
	sidecar := pod.Sidecar(t, "run")
	pod.Sidecar(t, "wait", "--timeout=30s", "gateway.ziti").ExpectExit(t, 0)
	pod.ExpectAnswer(t, "gateway.ziti:80")
	pod.Resolve(t, cluster.PublicHost)
	sidecar.Terminate(t)
}

func TestVariablesAsPeopleSaveThem(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		for name, habit := range inputHabits() {
			t.Run(name, func(t *testing.T) {
				pod := c.NewPod(t, harness.PodOptions{Env: map[string]string{
					"ZITI_SIDECAR_CAPTURE": "tproxy", "ZITI_SIDECAR_SERVICE_POLL_RATE": "1", "ZITI_SIDECAR_DRAIN": "5s",
					"ZITI_SIDECAR_REQUIRE": "gateway.ziti:80", "ZITI_SIDECAR_POOL": "100.64.0.0/16", "ZITI_SIDECAR_LOG_CONNECTIONS": "true",
				}})
				for variable, value := range pod.Env {
					if strings.HasPrefix(variable, "ZITI_") || variable == "WORKLOAD_DNS_UPSTREAM" {
						pod.Env[variable] = habit(value)
					}
				}
				pod.Enroll(t)
				storedCertificate(t, pod) // the file has its clean name
				expectInputWorks(t, pod)
			})
		}
	})
}

func TestTokenAndIdentityFilesAsPeopleSaveThem(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		habits := inputHabits()
		habits["UTF-16"] = asUTF16
		for name, habit := range habits {
			t.Run(name, func(t *testing.T) {
				pod := c.NewPod(t, harness.PodOptions{})
				pod.Unset("ZITI_ENROLL_TOKEN")
				pod.WriteFile(t, "agent.jwt", habit(pod.Identity.Token))
				pod.Enroll(t)
				saved := habit(string(readIdentity(t, pod)))
				pod.WriteFile(t, "agent.json", saved)
				expectInputWorks(t, pod)
				if !strings.Contains(saved, "\x00") { // no variable holds that
					check(t, os.Remove(pod.IdentityFile()))
					pod.Env["ZITI_IDENTITY_JSON"] = saved
					expectInputWorks(t, pod)
				}
			})
		}
	})
}

func TestResolvConfAsPeopleSaveIt(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		for name, content := range map[string]string{
			"BOM and CRLF":        "\uFEFFnameserver 127.0.0.1\r\nnameserver 198.51.100.53\r\noptions ndots:5\r\n",
			"spaces and comments": "# ours\n  nameserver\t127.0.0.1  \n\n; theirs\nnameserver   198.51.100.53 # workload",
			"quotes":              "nameserver \"127.0.0.1\"\nnameserver '198.51.100.53'\n",
			"UTF-16":              asUTF16("nameserver 127.0.0.1\r\nnameserver 198.51.100.53"),
		} {
			t.Run(name, func(t *testing.T) {
				pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: content}})
				pod.Unset("WORKLOAD_DNS_UPSTREAM") // so that only the file leads to the router's name
				pod.Enroll(t)
				expectInputWorks(t, pod)
			})
		}
	})
}

func TestEachKindOfBadTokenHasItsOwnMessage(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const life = time.Second
		expired, expiry := c.AddIdentity(t, testnet.Identity{Name: "late", TokenLife: life}), time.After(2*life)
		used, pod := c.NewPod(t, harness.PodOptions{}), c.NewPod(t, harness.PodOptions{})
		used.Enroll(t)
		good := pod.Identity.Token
		<-expiry
		for name, bad := range map[string]struct{ token, reason, says string }{
			"empty":             {"", "token_malformed", "is empty"},
			"empty quotes":      {`""` + "\r\n", "token_malformed", "is empty"},
			"cut in the claims": {good[:100], "token_malformed", "cut short"},
			"cut near the end":  {good[:len(good)-9], "token_malformed", "cut short"},
			"base64":            {base64.StdEncoding.EncodeToString([]byte(good)), "token_malformed", "still base64"},
			"a path":            {"/run/secrets/agent.jwt", "token_malformed", "name of a file"},
			"a reference":       {"$(ZITI_TOKEN)", "token_malformed", "not expanded"},
			"an identity":       {string(readIdentity(t, used)), "token_malformed", "already enrolled"},
			"expired":           {expired.Token, "token_expired", "this clock says"},
			"used":              {used.Identity.Token, "token_rejected", "used"},
		} {
			t.Run(name, func(t *testing.T) {
				pod.Env["ZITI_ENROLL_TOKEN"] = bad.token
				for _, command := range []string{"enroll", "run"} {
					output := pod.Sidecar(t, command, "--identity-wait=0", "--log-level=debug").
						ExpectFailure(t, exitIdentity, bad.reason, bad.says, "ZITI_ENROLL_TOKEN").Output()
					if len(bad.token) >= 100 && strings.Contains(output, bad.token[len(bad.token)-30:]) {
						t.Error("the token was printed")
					}
				}
			})
		}
		pod.Env["ZITI_ENROLL_TOKEN"] = good // which no damaged copy has spent
		pod.Enroll(t)
	})
}
