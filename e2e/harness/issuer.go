//go:build linux

package harness

import (
	"cmp"
	"crypto/rand"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

const (
	// issuerAudience is the audience that the controller expects of an Issuer's tokens.
	issuerAudience = "ziti"
	// defaultAccountTokenLife is the shortest that Kubernetes gives a projected token.
	defaultAccountTokenLife = 10 * time.Minute
	loginTokenFile          = "token"
)

// IssuerOptions describes an Issuer.
type IssuerOptions struct {
	// EnrollToToken lets a token make its own identity, with its namespace as the role. It skips the test on ziti 1.6.
	EnrollToToken bool
}

// Issuer signs service-account tokens as Kubernetes does. The controller trusts it as an external JWT signer.
type Issuer struct {
	cluster  *Cluster
	url, kid string
	signerID string
	pair     *pki.Pair
}

// ServiceAccount is the subject of a token.
type ServiceAccount struct {
	Namespace, Name string
	// IdentityID is that of the identity that AddAccount made.
	IdentityID string
}

// NewServiceAccount names an account that no identity has yet.
func NewServiceAccount(namespace string) ServiceAccount {
	return ServiceAccount{Namespace: namespace, Name: strings.ToLower(rand.Text()[:8])}
}

// Subject is the sub claim of the account's tokens, and the name and external id of its identity.
func (a ServiceAccount) Subject() string {
	return "system:serviceaccount:" + a.Namespace + ":" + a.Name
}

// TokenOptions describes a token. The zero value is one that the controller accepts for ten minutes.
type TokenOptions struct {
	// Life is negative for a token that has expired.
	Life     time.Duration
	Audience string
}

type accountClaims struct {
	jwt.RegisteredClaims
	Kubernetes struct {
		Namespace string `json:"namespace"`
	} `json:"kubernetes.io"`
}

// AddIssuer makes an issuer with a new key, and registers it with the controller.
func (c *Cluster) AddIssuer(t testing.TB, options IssuerOptions) *Issuer {
	t.Helper()
	if options.EnrollToToken && ZitiMajor() == 1 {
		t.Skip("NOT RUN on ziti 1.6: enrolling by an external JWT needs ziti 2")
	}
	kid := strings.ToLower(rand.Text())
	pair, err := pki.NewRoot(kid)
	must(t, err)
	i := &Issuer{cluster: c, url: "https://" + kid + ".issuer.test", kid: kid, pair: pair}
	i.signerID, err = c.overlay.AddJWTSigner(i.url, issuerAudience, kid, pair.Chain[0], options.EnrollToToken)
	must(t, err)
	return i
}

// AddAccount makes a service account and its identity, whose role is the namespace: Agents, for example.
func (i *Issuer) AddAccount(t testing.TB, namespace string) ServiceAccount {
	t.Helper()
	account := NewServiceAccount(namespace)
	id, err := i.cluster.overlay.AddExternalIdentity(testnet.Identity{Name: account.Subject(), Roles: []string{namespace}}, i.signerID, account.Subject())
	must(t, err)
	account.IdentityID = id
	return account
}

// Token signs a token for an account.
func (i *Issuer) Token(t testing.TB, account ServiceAccount, options TokenOptions) string {
	t.Helper()
	life := cmp.Or(options.Life, defaultAccountTokenLife)
	expires := time.Now().Add(life)
	issued := jwt.NewNumericDate(expires.Add(-life.Abs()))
	claims := accountClaims{RegisteredClaims: jwt.RegisteredClaims{
		Issuer: i.url, Subject: account.Subject(), Audience: jwt.ClaimStrings{cmp.Or(options.Audience, issuerAudience)},
		ID: rand.Text(), IssuedAt: issued, NotBefore: issued, ExpiresAt: jwt.NewNumericDate(expires),
	}}
	claims.Kubernetes.Namespace = account.Namespace
	token := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	token.Header["kid"] = i.kid
	signed, err := token.SignedString(i.pair.Key)
	must(t, err)
	return signed
}

// NewPod adds a pod that has a projected token, the network's CA and the controller's address. It has no identity and
// no one-time token, and reaches the controller only through the ingress.
func (i *Issuer) NewPod(t testing.TB, token string, options PodOptions) *Pod {
	t.Helper()
	p := i.cluster.newBarePod(t, options)
	must(t, p.SetEnrolling(options.Direct))
	p.Unset("ZITI_IDENTITY_BASENAME")
	p.Env["ZITI_SIDECAR_CONTROLLER"] = "https://" + cluster.Controller(0).Advertised()
	p.Env["ZITI_SIDECAR_CA"] = p.WriteFile(t, "ca.pem", i.cluster.overlay.RootPEM())
	p.Env["ZITI_SIDECAR_LOGIN_TOKEN_FILE"] = p.ProjectToken(t, token)
	maps.Copy(p.Env, options.Env)
	return p
}

// ProjectToken replaces the pod's service-account token in one step, as the kubelet does, and returns its path.
func (p *Pod) ProjectToken(t testing.TB, token string) string {
	t.Helper()
	written := p.WriteFile(t, loginTokenFile+".new", token)
	path := strings.TrimSuffix(written, ".new")
	must(t, os.Rename(written, path))
	return path
}
