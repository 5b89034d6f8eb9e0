//go:build linux

package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// The flow must also outlive the token of the session under which it began, at which a 2.0 router hangs up.
func TestFlowsOutliveARotatedCertificate(t *testing.T) {
	harness.Run(t, harness.Options{AccessTokenLife: 6 * time.Second}, func(t *testing.T, c *harness.Cluster) {
		c.AddService(t, "echo", harness.Echo)
		pod, issuer := c.NewCertificatePod(t, harness.Agents)
		sidecar := pod.Sidecar(t, "run")
		pod.AwaitProbe(t, "/readyz", http.StatusOK)
		flow := pod.Dial(t, "echo.ziti:80")
		expectStillEchoing(t, flow)

		mismatched := issuer.Issue(t)
		mismatched["tls.key"] = issuer.Issue(t)["tls.key"]
		pod.ProjectSecret(t, mismatched)
		sidecar.AwaitOutput(t, "keeping the credential from before", "does not match the key")
		pod.AwaitProbe(t, "/readyz", http.StatusOK)

		asSaved := issuer.Issue(t)
		for name, text := range asSaved {
			asSaved[name] = "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
		}
		pod.ProjectSecret(t, asSaved)
		sidecar.AwaitOutput(t, "took up the changed credential")
		time.Sleep(c.Options.AccessTokenLife + 5*time.Second)
		expectStillEchoing(t, flow)
		expectStillEchoing(t, pod.Dial(t, "echo.ziti:80"))
	})
}

// enrolledAs returns the text of a new identity's file.
func enrolledAs(t *testing.T, c *harness.Cluster, role string) string {
	pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{role}}})
	pod.Enroll(t)
	return string(readIdentity(t, pod))
}

func TestAReplacedIdentityFileEndsARejection(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Up(t)
		c.DeleteIdentity(t, pod.Identity.ID)
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "identity_rejected")
		pod.WriteFile(t, filepath.Base(pod.IdentityFile()), enrolledAs(t, c, harness.Agents))
		pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
	})
}

func TestIdentitiesComeAndGoInTheDirectory(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		for _, name := range []string{"red", "blue"} {
			service := selfNaming(t, c, name, harness.Intercept("tcp", name+".ziti", 80))
			service.Dialers = []string{name}
			c.PutServices(t, service)
		}
		pod, blue := c.NewPod(t, harness.PodOptions{}), enrolledAs(t, c, "blue")
		pod.Unset("ZITI_ENROLL_TOKEN", "ZITI_IDENTITY_BASENAME")
		redFile := pod.WriteFile(t, "red.json", enrolledAs(t, c, "red"))
		pod.WriteFile(t, "config.json", `{"Active": true, "Identities": [], "id": 7}`)
		pod.WriteFile(t, "list.json", `[1, 2]`)
		sidecar := pod.Sidecar(t, "run")
		pod.AwaitAnswer(t, "red.ziti:80", "red")

		pod.WriteFile(t, "blue.json", blue[:len(blue)/2])
		sidecar.AwaitOutput(t, "a new identity file cannot be used", "cut short")
		blueFile := pod.WriteFile(t, "blue.json", blue)
		pod.AwaitAnswer(t, "blue.ziti:80", "blue")

		check(t, os.Remove(redFile))
		harness.Eventually(t, "the end of red", func() error {
			if pod.Answers("red.ziti:80", "red") == nil {
				return errors.New("it still answers")
			}
			return nil
		})
		pod.AwaitProbe(t, "/readyz", http.StatusOK)
		check(t, pod.Answers("blue.ziti:80", "blue"))

		check(t, os.Remove(blueFile))
		pod.AwaitProbe(t, "/readyz", http.StatusServiceUnavailable, "no longer in use")
		pod.WriteFile(t, "blue.json", blue)
		pod.AwaitAnswer(t, "blue.ziti:80", "blue")
		pod.AwaitProbe(t, "/readyz", http.StatusOK)
	})
}
