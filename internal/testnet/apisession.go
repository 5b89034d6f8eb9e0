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

// apiSession is an API session of either kind.
type apiSession struct {
	id          string
	identity    *identity
	configTypes []string
	created     time.Time
	// fingerprints are the certificates that a router accepts with this API session.
	fingerprints []string
	// sessionCertificates are more of them, which count only until they expire.
	sessionCertificates []string
	// legacyToken is empty for OIDC. legacyExpiry moves on with each request.
	legacyToken  string
	legacyExpiry time.Time
}

type claims struct {
	jwt.RegisteredClaims
	Kind       string `json:"z_t,omitempty"`
	APISession string `json:"z_asid,omitempty"`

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

// accepts reports whether a router takes a certificate with this API session.
func (s *apiSession) accepts(cert *x509.Certificate) bool {
	return slices.Contains(s.fingerprints, fingerprint(cert)) || slices.Contains(s.sessionCertificates, fingerprint(cert)) && time.Now().Before(cert.NotAfter)
}

// EndAPISessions ends an identity's API sessions: their tokens get 401 and their router connections close. It may log in again.
func (n *Network) EndAPISessions(identityID string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.apiSessions {
		if s.identity.id == identityID {
			n.endAPISession(s)
		}
	}
}

// newAPISession needs mu.
func (n *Network) newAPISession(id *identity, shown []*x509.Certificate, configTypes []string) *apiSession {
	s := &apiSession{id: uuid.NewString(), identity: id, configTypes: configTypes, created: time.Now()}
	if len(shown) > 0 {
		s.fingerprints = []string{fingerprint(shown[0])}
	}
	n.apiSessions[s.id] = s
	return s
}

// endAPISession needs mu.
func (n *Network) endAPISession(s *apiSession) {
	delete(n.apiSessions, s.id)
	for link := range n.links {
		if link.apiSession == s {
			link.close()
		}
	}
}

// apiSessionFor finds the API session behind an access token or a legacy token, and says when that expires. It needs mu.
func (n *Network) apiSessionFor(token string) (*apiSession, time.Time, error) {
	if strings.HasPrefix(token, "ey") {
		s, parsed, err := n.parseToken(token, tokenAccess)
		if err != nil {
			return nil, time.Time{}, err
		}
		return s, parsed.ExpiresAt.Time, nil
	}
	for _, s := range n.apiSessions {
		if token == "" || s.legacyToken != token {
			continue
		}
		if time.Now().After(s.legacyExpiry) {
			n.endAPISession(s)
			break
		}
		s.legacyExpiry = time.Now().Add(n.config.AccessTokenLife)
		return s, s.legacyExpiry, nil
	}
	return nil, time.Time{}, errors.New("invalid api session")
}

// parseToken checks a JWT's signature, expiry and kind, and finds its login. It needs mu.
func (n *Network) parseToken(token, kind string) (*apiSession, *claims, error) {
	parsed := new(claims)
	if _, err := jwt.ParseWithClaims(token, parsed, func(*jwt.Token) (any, error) { return n.signer.Key.Public(), nil }); err != nil {
		return nil, nil, err
	}
	if parsed.Kind != kind {
		return nil, nil, fmt.Errorf("invalid token type: %s", parsed.Kind)
	}
	s := n.apiSessions[parsed.APISession]
	if s == nil || n.revoked[parsed.ID] {
		return nil, nil, errors.New("token has been revoked")
	}
	return s, parsed, nil
}

// claimsFor starts a token that speaks for a API session. With no life it never expires.
func (c *controller) claimsFor(s *apiSession, kind string, life time.Duration) *claims {
	now := time.Now()
	made := &claims{Kind: kind, APISession: s.id, RegisteredClaims: jwt.RegisteredClaims{
		ID: uuid.NewString(), Issuer: c.url("/oidc"), Subject: s.identity.id,
		Audience: jwt.ClaimStrings{"openziti"}, IssuedAt: jwt.NewNumericDate(now),
	}}
	if life > 0 {
		made.ExpiresAt = jwt.NewNumericDate(now.Add(life))
	}
	if kind == tokenAccess || kind == tokenRefresh {
		made.ConfigTypes, made.Fingerprints = s.configTypes, s.fingerprints
		made.Authenticator, made.Extendable, made.Renew = s.identity.authenticator, s.identity.CA == "", s.identity.renewalRequested
	}
	return made
}

func (n *Network) sign(c *claims) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodES256, c).SignedString(n.signer.Key)
}
