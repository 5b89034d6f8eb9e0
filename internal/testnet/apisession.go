package testnet

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"
)

// The kinds of JWT, as the z_t claim names them.
const (
	tokenAccess  = "a"
	tokenRefresh = "r"
	tokenService = "s"
	tokenID      = ""
)

// login is an API session of either kind.
type login struct {
	id          string
	identity    *identity
	configTypes []string
	created     time.Time
	// fingerprints are the certificates that a router accepts with this login.
	fingerprints []string
	// sessionCertificates are more of them, which count only until they expire.
	sessionCertificates []string
	// legacyToken is empty for OIDC. legacyExpiry moves on with each request.
	legacyToken  string
	legacyExpiry time.Time
}

type claims struct {
	jwt.RegisteredClaims
	Kind  string `json:"z_t,omitempty"`
	Login string `json:"z_asid,omitempty"`

	// Access and refresh tokens.
	ConfigTypes   []string `json:"z_ct,omitempty"`
	Fingerprints  []string `json:"z_cfs,omitempty"`
	Authenticator string   `json:"z_authid,omitempty"`
	Extendable    bool     `json:"z_ice,omitempty"`
	Renew         bool     `json:"z_cer,omitempty"`

	// Service tokens, whose subject is the service.
	Identity   string `json:"z_iid,omitempty"`
	Permission string `json:"z_st,omitempty"`

	// ID tokens.
	Name  string `json:"name,omitempty"`
	Nonce string `json:"nonce,omitempty"`
}

// accepts reports whether a router takes a certificate with this login.
func (l *login) accepts(cert *x509.Certificate) bool {
	return slices.Contains(l.fingerprints, fingerprint(cert)) || slices.Contains(l.sessionCertificates, fingerprint(cert)) && time.Now().Before(cert.NotAfter)
}

// EndLogins ends an identity's logins: their tokens get 401 and their router connections close. It may log in again.
func (n *Network) EndLogins(identityID string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.logins {
		if l.identity.id == identityID {
			n.endLogin(l)
		}
	}
}

// newLogin needs mu.
func (n *Network) newLogin(id *identity, shown []*x509.Certificate, configTypes []string) *login {
	l := &login{id: uuid.NewString(), identity: id, configTypes: configTypes, created: time.Now()}
	if len(shown) > 0 {
		l.fingerprints = []string{fingerprint(shown[0])}
	}
	n.logins[l.id] = l
	return l
}

// endLogin needs mu.
func (n *Network) endLogin(l *login) {
	delete(n.logins, l.id)
	for link := range n.links {
		if link.login == l {
			link.close()
		}
	}
}

// loginFor finds the login behind an access token or a legacy token, and says when that expires. It needs mu.
func (n *Network) loginFor(token string) (*login, time.Time, error) {
	if strings.HasPrefix(token, "ey") {
		l, parsed, err := n.parseToken(token, tokenAccess)
		if err != nil {
			return nil, time.Time{}, err
		}
		return l, parsed.ExpiresAt.Time, nil
	}
	for _, l := range n.logins {
		if token == "" || l.legacyToken != token {
			continue
		}
		if time.Now().After(l.legacyExpiry) {
			n.endLogin(l)
			break
		}
		l.legacyExpiry = time.Now().Add(n.config.AccessTokenLife)
		return l, l.legacyExpiry, nil
	}
	return nil, time.Time{}, errors.New("invalid api session")
}

// parseToken checks a JWT's signature, expiry and kind, and finds its login. It needs mu.
func (n *Network) parseToken(token, kind string) (*login, *claims, error) {
	parsed := new(claims)
	if _, err := jwt.ParseWithClaims(token, parsed, func(*jwt.Token) (any, error) { return n.signer.Key.Public(), nil }); err != nil {
		return nil, nil, err
	}
	if parsed.Kind != kind {
		return nil, nil, fmt.Errorf("invalid token type: %s", parsed.Kind)
	}
	l := n.logins[parsed.Login]
	if l == nil || n.revoked[parsed.ID] {
		return nil, nil, errors.New("token has been revoked")
	}
	return l, parsed, nil
}

// claimsFor starts a token that speaks for a login. With no life it never expires.
func (c *controller) claimsFor(l *login, kind string, life time.Duration) *claims {
	now := time.Now()
	made := &claims{Kind: kind, Login: l.id, RegisteredClaims: jwt.RegisteredClaims{
		ID: uuid.NewString(), Issuer: c.url("/oidc"), Subject: l.identity.id,
		Audience: jwt.ClaimStrings{"openziti"}, IssuedAt: jwt.NewNumericDate(now),
	}}
	if life > 0 {
		made.ExpiresAt = jwt.NewNumericDate(now.Add(life))
	}
	if kind == tokenAccess || kind == tokenRefresh {
		made.ConfigTypes, made.Fingerprints = l.configTypes, l.fingerprints
		made.Authenticator, made.Extendable, made.Renew = l.identity.authenticator, l.identity.CA == "", l.identity.renewalRequested
	}
	return made
}

func (n *Network) sign(c *claims) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodES256, c).SignedString(n.signer.Key)
}
