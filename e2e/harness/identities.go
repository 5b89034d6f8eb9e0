//go:build linux

package harness

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// hostingDefaults is the part of an identity that a tunneler reads when it hosts a service.
type hostingDefaults struct {
	AppData    map[string]string  `json:"appData"`
	Cost       uint16             `json:"defaultHostingCost"`
	Precedence testnet.Precedence `json:"defaultHostingPrecedence"`
}

func newHostingDefaults(spec testnet.Identity) hostingDefaults {
	defaults := hostingDefaults{map[string]string{}, spec.HostingCost, cmp.Or(spec.HostingPrecedence, testnet.PrecedenceDefault)}
	maps.Copy(defaults.AppData, spec.AppData)
	return defaults
}

// identityBody is the body of a request to create an identity.
type identityBody struct {
	hostingDefaults
	Name         string   `json:"name"`
	Type         string   `json:"type"`
	IsAdmin      bool     `json:"isAdmin"`
	Roles        []string `json:"roleAttributes"`
	ExternalID   string   `json:"externalId,omitempty"`
	AuthPolicyID string   `json:"authPolicyId,omitempty"`
}

func newIdentityBody(spec testnet.Identity) identityBody {
	return identityBody{hostingDefaults: newHostingDefaults(spec), Name: spec.Name, Type: "Default", Roles: spec.Roles}
}

func (r *realNetwork) AddIdentity(spec testnet.Identity) (testnet.Enrollment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, err := r.create("identities", newIdentityBody(spec))
	if err != nil {
		return testnet.Enrollment{}, err
	}
	enrollment := struct {
		IdentityID string    `json:"identityId"`
		Method     string    `json:"method"`
		CA         string    `json:"caId,omitempty"`
		ExpiresAt  time.Time `json:"expiresAt"`
	}{id, "ott", spec.CA, time.Now().Add(cmp.Or(spec.TokenLife, testnet.DefaultTokenLife))}
	if spec.CA != "" {
		enrollment.Method = "ottca"
	}
	enrollmentID, err := r.create("enrollments", enrollment)
	if err != nil {
		return testnet.Enrollment{}, err
	}
	var made struct{ JWT string }
	err = r.call(http.MethodGet, "enrollments/"+enrollmentID, nil, &made)
	return testnet.Enrollment{ID: id, Token: made.JWT}, err
}

func (r *realNetwork) DeleteIdentity(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.call(http.MethodDelete, "identities/"+id, nil, nil)
}

func (r *realNetwork) RequestRenewal(id string) error {
	return r.forEachOwned(id, "authenticators", func(path string) error {
		body := struct {
			RollKeys bool `json:"rollKeys"`
		}{true}
		return r.call(http.MethodPost, path+"/request-extend", body, nil)
	})
}

// EndSessions knows only legacy sessions, since a controller keeps no record of the others.
func (r *realNetwork) EndSessions(id string) error {
	return r.forEachOwned(id, "api-sessions", func(path string) error { return r.call(http.MethodDelete, path, nil, nil) })
}

// forEachOwned calls do, under mu, with the path of each entity of a kind that an identity has. It must have one.
func (r *realNetwork) forEachOwned(id, kind string, do func(path string) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	all, err := list[struct{ ID, IdentityID string }](r, kind)
	found := false
	for _, owned := range all {
		if owned.IdentityID == id {
			found, err = true, errors.Join(err, do(kind+"/"+owned.ID))
		}
	}
	if err == nil && !found {
		return fmt.Errorf("identity %s has no %s", id, kind)
	}
	return err
}

// AddCA also proves to the controller that the CA's key is at hand, by issuing a certificate for a name that it chooses.
func (r *realNetwork) AddCA(ca *pki.Pair, roles []string) (added testnet.Enrollment, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	added.ID, err = r.create("cas", rest_model.CaCreate{
		Name: new(rand.Text()), CertPem: new(pki.PEM(ca.Chain[0])), IdentityRoles: append([]string{}, roles...),
		IsAuthEnabled: new(true), IsOttCaEnrollmentEnabled: new(true), IsAutoCaEnrollmentEnabled: new(true),
	})
	if err != nil {
		return added, err
	}
	var challenge struct{ VerificationToken string }
	if err := r.call(http.MethodGet, "cas/"+added.ID, nil, &challenge); err != nil {
		return added, err
	}
	proof, err := ca.NewLeaf(challenge.VerificationToken)
	if err != nil {
		return added, err
	}
	if err := r.call(http.MethodPost, "cas/"+added.ID+"/verify", pki.PEM(proof.Chain[0]), nil); err != nil {
		return added, err
	}
	err = r.call(http.MethodGet, "cas/"+added.ID+"/jwt", nil, &added.Token)
	return added, err
}

func (r *realNetwork) UpdateIdentity(id string, spec testnet.Identity) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.call(http.MethodPatch, "identities/"+id, newHostingDefaults(spec), nil)
}

// AddJWTSigner also creates an auth policy that allows the signer's tokens and nothing else.
func (r *realNetwork) AddJWTSigner(issuer, audience, kid string, cert *x509.Certificate, enrollToToken bool) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, err := r.create("external-jwt-signers", &rest_model.ExternalJWTSignerCreate{
		Name: &kid, Enabled: new(true), Issuer: &issuer, Audience: &audience, Kid: &kid, CertPem: new(pki.PEM(cert)),
		ClaimsProperty: new("sub"), UseExternalID: new(true),
	})
	if err != nil {
		return "", err
	}
	r.authPolicies[id], err = r.create("auth-policies", &rest_model.AuthPolicyCreate{
		Name: &kid,
		Primary: &rest_model.AuthPolicyPrimary{
			ExtJWT: &rest_model.AuthPolicyPrimaryExtJWT{Allowed: new(true), AllowedSigners: []string{id}},
			Cert:   &rest_model.AuthPolicyPrimaryCert{Allowed: new(false), AllowExpiredCerts: new(false)},
			Updb: &rest_model.AuthPolicyPrimaryUpdb{ // every field is required, though passwords are off
				Allowed: new(false), RequireMixedCase: new(false), RequireNumberChar: new(false), RequireSpecialChar: new(false),
				MinPasswordLength: new(int64(5)), MaxAttempts: new(int64(0)), LockoutDurationMinutes: new(int64(0)),
			},
		},
		Secondary: &rest_model.AuthPolicySecondary{RequireTotp: new(false)},
	})
	if err != nil || !enrollToToken {
		return id, err
	}
	enrollment := struct {
		Enabled       bool   `json:"enrollToTokenEnabled"`
		RoleAttribute string `json:"enrollAttributeClaimsSelector"`
		AuthPolicyID  string `json:"enrollAuthPolicyId"`
	}{true, "/kubernetes.io/namespace", r.authPolicies[id]}
	return id, r.call(http.MethodPatch, "external-jwt-signers/"+id, enrollment, nil)
}

func (r *realNetwork) AddExternalIdentity(spec testnet.Identity, signerID, externalID string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	identity := newIdentityBody(spec)
	identity.ExternalID, identity.AuthPolicyID = externalID, r.authPolicies[signerID]
	return r.create("identities", identity)
}

func (r *realNetwork) MapCommonNames(caID string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.call(http.MethodPatch, "cas/"+caID, rest_model.CaPatch{ExternalIDClaim: &rest_model.ExternalIDClaimPatch{
		Location: new("COMMON_NAME"), Matcher: new("ALL"), MatcherCriteria: new(""), Parser: new("NONE"), ParserCriteria: new(""), Index: new(int64(0)),
	}}, nil)
}
