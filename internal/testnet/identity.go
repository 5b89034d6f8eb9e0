package testnet

import (
	"cmp"
	"crypto/sha1"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// The enrollment methods.
const (
	methodOTT   = "ott"
	methodOTTCA = "ottca"
	methodCA    = "ca"
)

// Identity describes an identity to create.
type Identity struct {
	Name string
	// Roles select the services that it may dial and bind.
	Roles   []string
	AppData map[string]string
	// HostingCost and HostingPrecedence are the defaults that a tunneler reads and gives its terminators.
	HostingCost       uint16
	HostingPrecedence Precedence
	// CA is the id of a third-party CA. With it, the identity enrolls with a certificate of that CA (ottca).
	CA string
	// TokenLife is how long the enrollment stays open.
	TokenLife time.Duration
}

// Enrollment is a new identity or CA, and the JWT that enrolls with it.
type Enrollment struct {
	ID    string
	Token string
}

type identity struct {
	Identity
	id, authenticator string
	// secret is the id of the enrollment token, and is empty once spent.
	secret  string
	expires time.Time
	// cert logs in. pending waits for extend-verify to take its place.
	cert, pending *x509.Certificate
	// renewalRequested is told to each new login, until the certificate has been replaced.
	renewalRequested bool
	// externalID is the subject of the JWTs that log in as it, and signerID is who must have signed them.
	externalID, signerID string
	// os is what it has reported to a controller.
	os string
}

// authority is a third-party CA. Identities that enroll with no token get its roles.
type authority struct {
	id    string
	pair  *pki.Pair
	roles []string
	// mapsNames takes the common name of its certificates for an external id.
	mapsNames bool
}

type enrollmentClaims struct {
	jwt.RegisteredClaims
	Method      string   `json:"em"`
	Controllers []string `json:"ctrls"`
}

// AddIdentity creates an identity that has yet to enroll.
func (n *Network) AddIdentity(spec Identity) (Enrollment, error) {
	id := &identity{Identity: spec, id: newID(), authenticator: newID(), secret: uuid.NewString()}
	id.expires = time.Now().Add(cmp.Or(spec.TokenLife, DefaultTokenLife))
	claims := jwt.RegisteredClaims{Subject: id.id, ID: id.secret, ExpiresAt: jwt.NewNumericDate(id.expires)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if spec.CA != "" && n.authority(spec.CA) == nil {
		return Enrollment{}, fmt.Errorf("identity %s: no CA %s", spec.Name, spec.CA)
	}
	n.identities[id.id] = id
	return n.enrollment(id.method(), claims)
}

// AddCA trusts a third-party CA. The token enrolls any of its certificates as a new identity with the given roles.
func (n *Network) AddCA(ca *pki.Pair, roles []string) (Enrollment, error) {
	added := &authority{id: newID(), pair: ca, roles: roles}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.authorities = append(n.authorities, added)
	return n.enrollment(methodCA, jwt.RegisteredClaims{Subject: added.id, ID: added.id})
}

// enrollment signs a token with the key of the controller's server certificate, which is what a client checks it against.
func (n *Network) enrollment(method string, claims jwt.RegisteredClaims) (Enrollment, error) {
	issuer := n.controllers[0]
	claims.Issuer, claims.Audience = issuer.url(""), jwt.ClaimStrings{""}
	full := enrollmentClaims{RegisteredClaims: claims, Method: method}
	for _, c := range n.controllers {
		full.Controllers = append(full.Controllers, "tls:"+c.Advertised())
	}
	token, err := jwt.NewWithClaims(jwt.SigningMethodES256, full).SignedString(issuer.pair.Key)
	if err != nil {
		return Enrollment{}, fmt.Errorf("sign enrollment token: %w", err)
	}
	return Enrollment{ID: claims.Subject, Token: token}, nil
}

// UpdateIdentity replaces an identity's hosting defaults and appData, which does not count as a change of its services.
func (n *Network) UpdateIdentity(id string, spec Identity) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	found := n.identities[id]
	if found == nil {
		return fmt.Errorf("no identity %s", id)
	}
	found.HostingCost, found.HostingPrecedence, found.AppData = spec.HostingCost, spec.HostingPrecedence, spec.AppData
	return nil
}

// DeleteIdentity removes an identity, ends its logins and closes its router connections.
func (n *Network) DeleteIdentity(id string) error {
	n.mu.Lock()
	_, found := n.identities[id]
	delete(n.identities, id)
	n.mu.Unlock()
	if !found {
		return fmt.Errorf("no identity %s", id)
	}
	n.EndAPISessions(id)
	return nil
}

// RequestRenewal asks an identity to renew its certificate, as an administrator does with request-extend.
func (n *Network) RequestRenewal(id string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.identities[id] == nil {
		return fmt.Errorf("no identity %s", id)
	}
	n.identities[id].renewalRequested = true
	return nil
}

func (id *identity) method() string {
	if id.CA != "" {
		return methodOTTCA
	}
	return methodOTT
}

func (id *identity) hasRole(roles []string) bool {
	return slices.ContainsFunc(roles, func(role string) bool { return slices.Contains(id.Roles, role) })
}

// authority needs mu.
func (n *Network) authority(id string) *authority {
	for _, ca := range n.authorities {
		if ca.id == id {
			return ca
		}
	}
	return nil
}

// owner finds the identity that a chain logs in as. Like a controller's default policy, it allows an expired
// certificate. It needs mu.
func (n *Network) owner(chain []*x509.Certificate) *identity {
	for _, id := range n.identities {
		if len(chain) > 0 && id.cert != nil && id.cert.Equal(chain[0]) {
			return id
		}
	}
	for _, ca := range n.authorities {
		if ca.mapsNames && ca.pair.Issued(chain) {
			return n.withExternalID(chain[0].Subject.CommonName)
		}
	}
	return nil
}

func fingerprint(cert *x509.Certificate) string {
	sum := sha1.Sum(cert.Raw)
	return hex.EncodeToString(sum[:])
}
