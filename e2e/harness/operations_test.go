//go:build linux

package harness

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/openziti/sdk-golang/ziti"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/stock"
)

// These tests show, without the sidecar, that an administrator's operations have their effect on whichever network is in use.

func TestUpdateIdentityReplacesTheHostingDefaults(t *testing.T) {
	Run(t, Options{}, func(t *testing.T, c *Cluster) {
		host := c.AddIdentity(t, testnet.Identity{Name: "host", Roles: []string{Hosts}, AppData: map[string]string{"old": "a"}, HostingCost: 5})
		sdk := stock.Join(t, host.Token)
		c.UpdateIdentity(t, host.ID, testnet.Identity{AppData: map[string]string{"new": "b"}, HostingPrecedence: testnet.PrecedenceFailed})
		self, err := sdk.GetCurrentIdentity()
		must(t, err)
		got := fmt.Sprintln(*self.Name, *self.RoleAttributes, self.AppData.SubTags, *self.DefaultHostingCost, self.DefaultHostingPrecedence)
		if want := "host [hosts] map[new:b] 0 failed\n"; got != want {
			t.Errorf("the identity is %q, want %q", got, want)
		}
	})
}

func TestDeleteTerminatorsLeavesOtherServices(t *testing.T) {
	Run(t, Options{}, func(t *testing.T, c *Cluster) {
		c.AddGateway(t)
		hosted := HostedByPod("hosted", Intercept("tcp", "hosted.ziti", 80), Host("tcp", netip.MustParseAddrPort("127.0.0.1:1")))
		c.PutServices(t, hosted)
		stock.Listen(t, join(t, c, Hosts), "hosted", ziti.ListenOptions{})
		c.AwaitHosted(t, hosted)
		c.DeleteTerminators(t, "hosted")
		if deleted, kept := c.Terminators(t, "hosted"), c.Terminators(t, "gateway"); len(deleted) != 0 || len(kept) != 1 {
			t.Errorf("the service has %v, and the other has %v", deleted, kept)
		}
	})
}

func TestRequireOSChangesAPolicyInUse(t *testing.T) {
	Run(t, Options{NeedsReal: "posture checks"}, func(t *testing.T, c *Cluster) {
		c.AddGateway(t)
		must(t, ask(join(t, c, Agents), "gateway"))
		c.RequireOS(t, Agents, "Windows")
		// With OIDC, ziti 1.6 goes on accepting a service session from before the change.
		sdk := stock.Join(t, c.AddIdentity(t, testnet.Identity{Name: "later", Roles: []string{Agents}}).Token)
		Eventually(t, "a refused dial", func() error {
			if _, err := sdk.DialWithOptions("gateway", &ziti.DialOptions{ConnectTimeout: time.Second}); err == nil {
				return errors.New("the dial worked")
			}
			return nil
		})
	})
}

// postWithToken makes a request of the client API with an external JWT, and returns the status.
func postWithToken(t *testing.T, issuer *Issuer, path, token string) int {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(issuer.cluster.overlay.RootPEM()))
	url := "https://" + cluster.Controller(0).Advertised() + "/edge/client/v1/" + path
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader("{}"))
	must(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	client := &http.Client{Timeout: WaitTimeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	response, err := client.Do(request)
	must(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

const externalLoginPath = "authenticate?method=ext-jwt"

func TestOnlyAGoodTokenOfAKnownAccountLogsIn(t *testing.T) {
	Run(t, Options{}, func(t *testing.T, c *Cluster) {
		issuer := c.AddIssuer(t, IssuerOptions{})
		known := issuer.AddAccount(t, Agents)
		for name, row := range map[string]struct {
			token string
			want  int
		}{
			"good":            {issuer.Token(t, known, TokenOptions{}), http.StatusOK},
			"expired":         {issuer.Token(t, known, TokenOptions{Life: -time.Hour}), http.StatusUnauthorized},
			"other audience":  {issuer.Token(t, known, TokenOptions{Audience: "other"}), http.StatusUnauthorized},
			"unknown account": {issuer.Token(t, NewServiceAccount(Agents), TokenOptions{}), http.StatusUnauthorized},
		} {
			if got := postWithToken(t, issuer, externalLoginPath, row.token); got != row.want {
				t.Errorf("%s: status %d, want %d", name, got, row.want)
			}
		}
	})
}

func TestATokenEnrollsItsAccountOnce(t *testing.T) {
	Run(t, Options{}, func(t *testing.T, c *Cluster) {
		issuer := c.AddIssuer(t, IssuerOptions{EnrollToToken: true})
		token := issuer.Token(t, NewServiceAccount(Agents), TokenOptions{})
		for _, step := range []struct {
			path string
			want int
		}{
			{externalLoginPath, http.StatusUnauthorized},
			{"enroll/token", http.StatusOK},
			{"enroll/token", http.StatusConflict},
			{externalLoginPath, http.StatusOK},
		} {
			if got := postWithToken(t, issuer, step.path, token); got != step.want {
				t.Fatalf("%s: status %d, want %d", step.path, got, step.want)
			}
		}
	})
}
