// Package logintoken gets the external JWT that an identity logs in with, such as a service-account token.
package logintoken

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/jwttext"
	"github.com/ziti-sidecar/ziti-sidecar/internal/textfile"
)

// Source gives the token afresh for each login.
type Source interface {
	Token(ctx context.Context) (*Token, error)
	// String names the source in messages.
	String() string
}

// Token is a JWT whose signature only the controller can check.
type Token struct {
	jwt.RegisteredClaims
	// KeyID names the key that signed it.
	KeyID string

	text, origin string
}

// Secret returns the token itself.
func (t *Token) Secret() string { return t.text }

// String gives what an administrator needs to compare with a signer, and never the token itself.
func (t Token) String() string {
	expiry := "never"
	if t.ExpiresAt != nil {
		expiry = t.ExpiresAt.UTC().Format(time.RFC3339)
	}
	return fmt.Sprintf("the login token from %s (issuer %.200q, audience %.200q, subject %.200q, expiry %s)",
		t.origin, t.Issuer, strings.Join(t.Audience, ","), t.Subject, expiry)
}

// GoString keeps the token out of %#v too.
func (t Token) GoString() string { return t.String() }

// CheckExpiry returns a fault if the token has expired by this machine's clock.
func (t *Token) CheckExpiry(now time.Time) error {
	if t.ExpiresAt == nil || now.Before(t.ExpiresAt.Time) {
		return nil
	}
	return fault.New(fault.TokenExpired, "%s has expired; this clock says %s", t, now.UTC().Format(time.RFC3339)).
		WithCheck("that something renews it: the kubelet renews a projected token, unless it is mounted with subPath")
}

// parse reads a token as people save it. origin names its source in messages.
func parse(text, origin string) (*Token, error) {
	token := &Token{origin: origin}
	if err := token.decode(text); err != nil {
		return nil, fault.New(fault.TokenMalformed, "the login token from %s %w", origin, err).
			WithCheck("it must be a whole JWT: three parts joined by dots, starting with eyJ")
	}
	return token, nil
}

func (t *Token) decode(text string) (err error) {
	t.text, err = jwttext.Clean(strings.TrimPrefix(textfile.Value(text), "Bearer "))
	if err != nil {
		return err
	}
	var claims struct {
		jwt.RegisteredClaims
		EnrollmentMethod string `json:"em"`
	}
	parsed, _, err := jwt.NewParser().ParseUnverified(t.text, &claims)
	switch {
	case err != nil:
		return errors.New("is not a JWT: it is damaged or cut short")
	case claims.EnrollmentMethod != "":
		return errors.New("is an enrollment token; give it with --jwt or ZITI_ENROLL_TOKEN instead")
	}
	t.RegisteredClaims = claims.RegisteredClaims
	t.KeyID, _ = parsed.Header["kid"].(string)
	return nil
}

// File is the path of a file that holds the token.
type File string

func (f File) String() string { return string(f) }

// Token reads the file. The error matches fs.ErrNotExist if it is absent.
func (f File) Token(context.Context) (*Token, error) {
	text, err := textfile.Read(string(f), jwttext.MaxSize)
	if err != nil {
		return nil, fault.New(fault.TokenMalformed, "cannot read the login token: %w", err).
			WithCheck("that --login-token-file names a mounted file which this user can read")
	}
	return parse(text, string(f))
}
