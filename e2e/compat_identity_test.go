//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// newAgentToken is the token of a new identity that may dial the gateway.
func newAgentToken(t *testing.T, c *harness.Cluster, name string) string {
	t.Helper()
	return c.AddIdentity(t, testnet.Identity{Name: name, Roles: []string{harness.Agents}}).Token
}

// expectIdentityWorks runs the sidecar with the given flags, until the gateway has answered.
func expectIdentityWorks(t *testing.T, pod *harness.Pod, flags ...string) {
	t.Helper()
	defer startReady(t, pod, append([]string{"tproxy"}, flags...)...).Kill()
	pod.ExpectAnswer(t, "gateway.ziti:443")
}

func TestOldEntrypointFindsItsToken(t *testing.T) {
	const secret, token = "/var/run/secrets/netfoundry.io/enrollment-token/", "the token"
	type texts = map[string]string
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{})
		for name, row := range map[string]struct {
			env, files texts
			// late has the files appear after the start.
			late     bool
			identity string
		}{
			"variable":     {env: texts{"ZITI_ENROLL_TOKEN": token}, identity: "/netfoundry/ziti_id.json"},
			"old names":    {env: texts{"NF_REG_TOKEN": token, "NF_REG_NAME": "nf"}, identity: "/netfoundry/nf.json"},
			"IoT Edge":     {env: texts{"IOTEDGE_DEVICEID": "device"}, files: texts{"/netfoundry/device.jwt": token}, identity: "/netfoundry/device.json"},
			"directory":    {env: texts{"ZITI_IDENTITY_DIR": "/ids", "ZITI_IDENTITY_BASENAME": "a"}, files: texts{"/ids/a.jwt": token}, identity: "/ids/a.json"},
			"secret first": {env: texts{"ZITI_IDENTITY_BASENAME": "a"}, files: texts{secret + "a.jwt": token, "/enrollment-token/a.jwt": "stale"}, identity: "/netfoundry/a.json"},
			"mount before variable": {
				env:   texts{"ZITI_IDENTITY_BASENAME": "a", "ZITI_ENROLL_TOKEN": "stale"},
				files: texts{secret + "a.jwt": "", "/enrollment-token/a.jwt": token}, identity: "/netfoundry/a.json",
			},
			"awaited": {
				env:   texts{"ZITI_IDENTITY_BASENAME": "a", "ZITI_IDENTITY_WAIT": "-1"},
				files: texts{"/netfoundry/a.jwt": token}, late: true, identity: "/netfoundry/a.json",
			},
		} {
			t.Run(name, func(t *testing.T) {
				root, fill := t.TempDir(), strings.NewReplacer(token, newAgentToken(t, c, name))
				check(t, os.Mkdir(root+"/netfoundry", 0o755))
				mount := func() {
					for path, text := range row.files {
						check(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
						check(t, os.WriteFile(root+"/staged", []byte(fill.Replace(text)), 0o600))
						check(t, os.Rename(root+"/staged", root+path))
					}
				}
				pod.Env = texts{}
				for variable, text := range row.env {
					pod.Env[variable] = fill.Replace(text)
				}
				if !row.late {
					mount()
				}
				sidecar := pod.SidecarIn(t, root, "run")
				if row.late {
					sidecar.AwaitOutput(t, "no identity yet")
					mount()
				}
				pod.AwaitProbe(t, "/readyz", http.StatusOK)
				pod.ExpectAnswer(t, "gateway.ziti:443")
				_, err := os.Stat(root + row.identity)
				check(t, err)
			})
		}
	})
}

func TestIdentityDirLoadsEveryIdentity(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := newOldPod(t, c, cluster.PodSpec{})
		pod.Unset("ZITI_ENROLL_TOKEN", "ZITI_IDENTITY_BASENAME")
		c.AddGateway(t) // which both may dial
		ids := map[string]string{}
		for _, name := range []string{"red", "blue"} {
			service := selfNaming(t, c, name, harness.Intercept("tcp", name+".ziti", 80))
			service.Dialers = []string{name}
			c.PutServices(t, service)
			enrollment := c.AddIdentity(t, testnet.Identity{Name: name, Roles: []string{name, harness.Agents}})
			pod.Sidecar(t, "edge", "enroll", pod.WriteFile(t, name+".jwt", enrollment.Token)).ExpectExit(t, 0)
			ids[name] = enrollment.ID
		}
		all := map[string]string{"red.ziti:80": "red", "blue.ziti:80": "blue", "gateway.ziti:80": harness.Answer}

		byVariable := startReady(t, pod, "run")
		expectReplies(t, pod, all)
		byVariable.Kill()

		pod.Unset("ZITI_IDENTITY_DIR")
		startReady(t, pod, "tunnel", "tproxy", "--identity-dir", pod.Volume, "--identity", filepath.Join(pod.Volume, "red.json"), pollOften)
		expectReplies(t, pod, all)

		c.DeleteIdentity(t, ids["blue"])
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "identity_rejected")
		delete(all, "blue.ziti:80")
		expectReplies(t, pod, all)
	})
}

func TestEveryFormOfIdentityFileLoads(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{})
		pod.Enroll(t)
		pod.Unset("ZITI_ENROLL_TOKEN")
		content := readIdentity(t, pod)
		var enrolled struct {
			ZtAPI string
			ID    map[string]string
		}
		check(t, json.Unmarshal(content, &enrolled))
		check(t, os.Remove(pod.IdentityFile()))
		rewrite := func(form func(pem, path string) string, fields map[string]any) string {
			id := map[string]string{"server_cert": "", "server_key": ""}
			for part, value := range enrolled.ID {
				pem := strings.TrimPrefix(value, "pem:")
				id[part] = form(pem, pod.WriteFile(t, part+".pem", pem))
			}
			document := map[string]any{"ztAPI": enrolled.ZtAPI, "ztAPIs": nil, "configTypes": nil, "enableHa": false, "id": id}
			maps.Copy(document, fields)
			text, err := json.Marshal(document)
			check(t, err)
			return string(text)
		}
		inline := func(pem, _ string) string { return "pem:" + pem }

		for name, text := range map[string]string{
			"pem":           rewrite(inline, map[string]any{"configTypes": []string{"other.v1"}, "unknown": 1}),
			"raw PEM":       rewrite(func(pem, _ string) string { return pem }, nil),
			"file URL":      rewrite(func(_, path string) string { return "file://" + path }, nil),
			"short URL":     rewrite(func(_, path string) string { return "file:" + path }, nil),
			"path":          rewrite(func(_, path string) string { return path }, nil),
			"relative path": rewrite(func(_, path string) string { return filepath.Base(path) }, nil),
			"ztAPIs":        rewrite(inline, map[string]any{"ztAPI": "https://ignored.example.test/edge/client/v1", "ztAPIs": []string{enrolled.ZtAPI}}),
		} {
			t.Run(name, func(t *testing.T) { expectIdentityWorks(t, pod, "--identity", pod.WriteFile(t, "form.json", text)) })
		}
		t.Run("ZITI_IDENTITY_JSON", func(t *testing.T) {
			pod.Env["ZITI_IDENTITY_JSON"], pod.Env["ZITI_ENROLL_TOKEN"] = string(content), "stale"
			expectIdentityWorks(t, pod)
		})
	})
}

func TestEdgeEnroll(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := newOldPod(t, c, cluster.PodSpec{})
		pod.Unset("ZITI_ENROLL_TOKEN")
		ca, byCA := c.AddCA(t, harness.Agents)
		certified := func(name string) []string {
			pair, err := ca.NewLeaf(name)
			check(t, err)
			key, err := pair.KeyPEM()
			check(t, err)
			return []string{"--cert", pod.WriteFile(t, name+".crt", pki.PEM(pair.Chain...)), "--key", pod.WriteFile(t, name+".key", key)}
		}
		for name, row := range map[string]struct {
			token string
			flags []string
		}{
			"ott":     {newAgentToken(t, c, "ott"), []string{"--ca", pod.WriteFile(t, "extra.pem", pki.PEM(ca.Chain...))}},
			"removed": {newAgentToken(t, c, "removed"), []string{"--rm", "--keyAlg", "EC"}},
			"ottca":   {c.AddIdentity(t, testnet.Identity{Name: "ottca", Roles: []string{harness.Agents}, CA: byCA.ID}).Token, certified("ottca")},
			"ca":      {byCA.Token, append(certified("ca"), "--idname", "chosen")},
		} {
			t.Run(name, func(t *testing.T) {
				jwt, out := pod.WriteFile(t, name+".jwt", row.token), filepath.Join(t.TempDir(), "out.json")
				pod.Sidecar(t, append([]string{"edge", "enroll", "--jwt", jwt, "--out", out}, row.flags...)...).ExpectExit(t, 0)
				if _, err := os.Stat(jwt); errors.Is(err, fs.ErrNotExist) != (name == "removed") {
					t.Errorf("the token's file is deleted only with --rm: %v", err)
				}
				expectIdentityWorks(t, pod, "--identity", out)
			})
		}
	})
}
