package testnet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/go-openapi/strfmt"
	"github.com/google/uuid"
	"github.com/openziti/edge-api/rest_model"
)

const (
	clientAPI = "/edge/client/v1"
	// version is the release whose behaviour is copied.
	version = "v2.0.3"
	// idleTimeout is that of a controller's stock configuration: a client that polls slowly finds its connection closed.
	idleTimeout = 5 * time.Second
	largestBody = 1 << 20
)

// Hook stands before the API of every controller. It may answer a request itself, delay it, or pass it to api.
type Hook func(w http.ResponseWriter, r *http.Request, api http.Handler)

// SetHook replaces the hook. Nil removes it.
func (n *Network) SetHook(hook Hook) { n.hook.Store(&hook) }

// controller serves the client API and OIDC. All of its state is the network's, and its handlers run under the
// network's lock.
type controller struct {
	*server
	network *Network
}

func (c *controller) url(path string) string { return "https://" + c.Advertised() + path }

func (c *controller) serve(ctx context.Context, listener net.Listener) {
	api := c.routes()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if hook := c.network.hook.Load(); hook != nil && *hook != nil {
				(*hook)(w, r, api)
			} else {
				api.ServeHTTP(w, r)
			}
		}),
		IdleTimeout: idleTimeout,
		ErrorLog:    log.New(io.Discard, "", 0), // failed handshakes are what many tests are about
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener)
	_ = server.Close()
}

func (c *controller) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]func(*http.Request) reply{
		"GET /{$}":                     c.version,
		"GET /version":                 c.version,
		"GET /.well-known/est/cacerts": c.caCerts,
		"POST /enroll":                 c.enrollByQuery,
		"POST /enroll/{method}":        c.enrollByPath,
		"POST /enroll/token":           c.enrollByToken,
		"GET /external-jwt-signers":    c.listJWTSigners,
		"POST /authenticate":           c.authenticate,

		"GET /current-api-session":                 c.private(c.currentSession),
		"DELETE /current-api-session":              c.private(c.logOut),
		"GET /current-api-session/service-updates": c.private(c.serviceUpdates),
		"GET /current-identity":                    c.private(c.currentIdentity),
		"GET /current-identity/edge-routers":       c.private(c.identityRouters),
		"GET /controllers":                         c.private(c.listControllers),
		"GET /services":                            c.private(c.listServices),
		"GET /services/{id}":                       c.private(c.showService),
		"GET /services/{id}/edge-routers":          c.private(c.serviceRouters),
		"GET /services/{id}/terminators":           c.private(c.serviceTerminators),
		"POST /current-api-session/certificates":   c.private(c.issueSessionCertificate),
		"POST /posture-response-bulk":              c.private(c.notePosture),
		"POST /sessions":                           c.private(c.createSession),

		"GET /current-identity/authenticators":                     c.private(c.listAuthenticators),
		"POST /current-identity/authenticators/{id}/extend":        c.private(c.extend),
		"POST /current-identity/authenticators/{id}/extend-verify": c.private(c.verifyExtension),
	} {
		method, path, _ := strings.Cut(pattern, " ")
		mux.Handle(method+" "+clientAPI+path, c.locked(handler))
		mux.Handle(pattern, c.locked(handler)) // the client API also answers at the root
	}
	mux.Handle("/", c.locked(func(*http.Request) reply { return codeNotFound.reply() }))
	if !c.network.config.Legacy {
		mux.Handle("/oidc/", c.oidcRoutes())
	}
	return mux
}

// locked runs a handler under the network's lock, with the body read before and the reply written after.
func (c *controller) locked(handler func(*http.Request) reply) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, largestBody))
		if err != nil {
			codeBadBody.reply().write(w)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		func() reply {
			c.network.mu.Lock()
			defer c.network.mu.Unlock()
			return handler(r)
		}().write(w)
	})
}

// caller is an authenticated request.
type caller struct {
	*http.Request
	*apiSession
	expires time.Time
}

func (c *controller) private(handler func(caller) reply) func(*http.Request) reply {
	return func(r *http.Request) reply {
		token := r.Header.Get("zt-session")
		for _, header := range r.Header.Values("Authorization") { // the SDK may send an empty one as well
			token = cmp.Or(token, strings.TrimSpace(strings.TrimPrefix(header, "Bearer")))
		}
		s, expires, err := c.network.apiSessionFor(token)
		if err != nil {
			return codeUnauthorized.reply()
		}
		return handler(caller{r, s, expires})
	}
}

func (c *controller) version(*http.Request) reply {
	api := func(base, path string) map[string]rest_model.APIVersion {
		return map[string]rest_model.APIVersion{"v1": {APIBaseUrls: []string{c.url(base)}, Path: &path}}
	}
	answer := rest_model.Version{Version: version, Capabilities: []string{}, APIVersions: map[string]map[string]rest_model.APIVersion{
		"edge": api(clientAPI, clientAPI), "edge-client": api(clientAPI, clientAPI),
	}}
	if !c.network.config.Legacy {
		answer.APIVersions["edge-oidc"] = api("", "/oidc")
		answer.Capabilities = append(answer.Capabilities, string(rest_model.CapabilitiesOIDCAUTH))
	}
	if len(c.network.controllers) > 1 {
		answer.Capabilities = append(answer.Capabilities, string(rest_model.CapabilitiesHACONTROLLER))
	}
	return data(answer)
}

func (c *controller) listControllers(r caller) reply {
	members := c.network.controllers
	if len(members) == 1 {
		members = nil // a controller that stands alone does not list itself
	}
	return page(r.Request, members, func(member *controller) rest_model.ControllerDetail {
		return rest_model.ControllerDetail{
			BaseEntity: rest_model.BaseEntity{ID: &member.id}, Name: &member.name, IsOnline: new(member.online.Load()),
			APIAddresses: rest_model.APIAddressList{
				"edge-client": {{URL: member.url(clientAPI), Version: "v1"}},
				"edge-oidc":   {{URL: member.url("/oidc"), Version: "v1"}},
			},
		}
	})
}

// authenticate starts a legacy session.
func (c *controller) authenticate(r *http.Request) reply {
	var body rest_model.Authenticate
	if r.ContentLength != 0 && !decode(r, &body) {
		return codeBadBody.reply()
	}
	id, refusal := c.network.authenticated(r, r.FormValue("method"))
	if id == nil {
		return refusal
	}
	s := c.network.newAPISession(id, r.TLS.PeerCertificates, body.ConfigTypes)
	s.legacyToken, s.legacyExpiry = uuid.NewString(), time.Now().Add(c.network.config.AccessTokenLife)
	return c.currentSession(caller{r, s, s.legacyExpiry})
}

func (c *controller) currentSession(r caller) reply {
	return data(rest_model.CurrentAPISessionDetail{
		ExpiresAt:         new(strfmt.DateTime(r.expires)),
		ExpirationSeconds: new(int64(c.network.config.AccessTokenLife.Seconds())),
		APISessionDetail: rest_model.APISessionDetail{
			BaseEntity: rest_model.BaseEntity{ID: &r.id, CreatedAt: new(strfmt.DateTime(r.created))},
			Token:      &r.legacyToken, ConfigTypes: r.configTypes, AuthQueries: rest_model.AuthQueryList{},
			IdentityID: &r.identity.id, Identity: &rest_model.EntityRef{ID: r.identity.id, Name: r.identity.Name},
			AuthenticatorID: &r.identity.authenticator, IsCertExtendable: new(r.identity.CA == ""),
			IsMfaComplete: new(false), IsMfaRequired: new(false), IsCertExtendRequested: r.identity.renewalRequested,
		},
	})
}

func (c *controller) logOut(r caller) reply {
	c.network.endAPISession(r.apiSession)
	return data(struct{}{})
}

func (c *controller) currentIdentity(r caller) reply {
	id := r.identity
	appData := rest_model.SubTags{}
	for key, value := range id.AppData {
		appData[key] = value
	}
	return data(rest_model.IdentityDetail{
		BaseEntity: rest_model.BaseEntity{ID: &id.id}, Name: &id.Name,
		AppData: &rest_model.Tags{SubTags: appData}, RoleAttributes: new(rest_model.Attributes(id.Roles)),
		DefaultHostingCost:        new(rest_model.TerminatorCost(id.HostingCost)),
		DefaultHostingPrecedence:  rest_model.TerminatorPrecedence(cmp.Or(id.HostingPrecedence, PrecedenceDefault)),
		ServiceHostingCosts:       rest_model.TerminatorCostMap{},
		ServiceHostingPrecedences: rest_model.TerminatorPrecedenceMap{},
	})
}

func decode(r *http.Request, into any) bool { return json.NewDecoder(r.Body).Decode(into) == nil }
