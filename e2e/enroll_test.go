//go:build linux

package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestEnrollWritesAStandardIdentityAndIsSafeToRepeat(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true}})
		pod.Enroll(t)
		first := readIdentity(t, pod)
		var file struct {
			ZtAPI string
			ID    struct{ Key, Cert, CA string }
		}
		check(t, json.Unmarshal(first, &file))
		if want := "https://ziti.example.test:443/edge/client/v1"; file.ZtAPI != want {
			t.Errorf("ztAPI is %s, want %s", file.ZtAPI, want)
		}
		pair, err := tls.X509KeyPair([]byte(strings.TrimPrefix(file.ID.Cert, "pem:")), []byte(strings.TrimPrefix(file.ID.Key, "pem:")))
		if err != nil || len(pair.Certificate) < 2 || !strings.HasPrefix(file.ID.CA, "pem:-----BEGIN CERTIFICATE") {
			t.Errorf("a chain of %d, and a CA bundle of %d bytes: %v", len(pair.Certificate), len(file.ID.CA), err)
		}
		info, err := os.Stat(pod.IdentityFile())
		check(t, err)
		if info.Mode().Perm() != 0o600 {
			t.Errorf("the mode is %s", info.Mode())
		}

		pod.Enroll(t) // with the token spent, and no way to the controller's ClusterIP
		if !bytes.Equal(first, readIdentity(t, pod)) {
			t.Error("the identity changed")
		}
	})
}

func TestEnrollOutlastsABrokenHop(t *testing.T) {
	for name, broken := range map[string]struct {
		hop   cluster.Hop
		fault cluster.Fault
	}{
		"controller refuses":      {cluster.Controller(0), cluster.Refused},
		"controller drops":        {cluster.Controller(0), cluster.Dropped},
		"controller unresolvable": {cluster.Controller(0), cluster.Unresolvable},
		"cluster DNS drops":       {cluster.ClusterDNS(), cluster.Dropped},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
				pod := c.NewPod(t, harness.PodOptions{})
				c.Break(t, broken.hop, broken.fault)
				enroll := pod.Sidecar(t, "enroll")
				select {
				case <-enroll.Done():
					t.Fatalf("enroll ended with %d while the hop was broken", enroll.ExitCode())
				case <-time.After(3 * time.Second):
				}
				c.Heal(t, broken.hop)
				enroll.ExpectExit(t, 0)
				pod.Up(t)
			})
		})
	}
}

func TestEnrollKeepsTheTokenWhenItCannotWrite(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		expectRefusal := func() {
			t.Helper()
			if enroll := pod.Sidecar(t, "enroll"); enroll.Wait(t) == 0 || !strings.Contains(enroll.Stderr(), pod.Volume) {
				t.Fatal("enroll must fail and name the directory")
			}
		}
		pod.Container.ReadOnly = []string{pod.Volume}
		expectRefusal()
		pod.Container.ReadOnly = nil
		check(t, os.Chmod(pod.Volume, 0o555))
		expectRefusal()
		check(t, os.Chmod(pod.Volume, 0o755))
		pod.Enroll(t)
	})
}

func TestEnrollSaysWhatIsWrongWithTheToken(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const life = 2 * time.Second
		expired := c.AddIdentity(t, testnet.Identity{Name: "late", TokenLife: life})
		first := c.NewPod(t, harness.PodOptions{})
		first.Enroll(t)
		time.Sleep(life + time.Second)

		pod := c.NewPod(t, harness.PodOptions{})
		for reason, token := range map[string]string{
			"token_rejected": first.Identity.Token, "token_expired": expired.Token, "token_malformed": pod.Identity.Token[:60],
		} {
			pod.Env["ZITI_ENROLL_TOKEN"] = token
			if enroll := pod.Sidecar(t, "enroll").ExpectFailure(t, exitIdentity, reason); strings.Contains(enroll.Output(), token[:40]) {
				t.Errorf("%s: the token was printed", reason)
			}
		}
		if _, err := os.Stat(pod.IdentityFile()); err == nil {
			t.Error("a failed enrollment left an identity")
		}
	})
}

func TestABadSettingIsNamed(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{Env: map[string]string{"ZITI_RUNTIME_CONTROLLER_PORT": "https"}})
		pod.Sidecar(t, "enroll").ExpectFailure(t, exitConfig, "bad_config", "ZITI_RUNTIME_CONTROLLER_PORT")
	})
}
