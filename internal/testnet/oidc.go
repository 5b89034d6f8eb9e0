package testnet

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"
)

const (
	grantExchange = "urn:ietf:params:oauth:grant-type:token-exchange"
	// tokenType begins the names that a token exchange gives to kinds of token.
	tokenType = "urn:ietf:params:oauth:token-type:"
)

// grant is an authorization code flow under way. Its login and code are set once the certificate has been shown.
type grant struct {
	query      url.Values
	apiSession *apiSession
	code       string
}

type tokenReply struct {
	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token,omitempty"`
	IDToken      string `json:"id_token,omitempty"`
	TokenType    string `json:"token_type"`
	ExpiresIn    int    `json:"expires_in"`
}

type oauthError struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func oauthFailure(code, description string) reply {
	return reply{status: http.StatusBadRequest, body: oauthError{code, description}}
}

func redirect(location string) reply {
	return reply{status: http.StatusFound, header: http.Header{"Location": {location}}, body: ""}
}

// oidcRoutes answers only under the advertised host and port: a controller picks its OIDC provider by the Host header.
func (c *controller) oidcRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/oidc/authorize", c.locked(c.authorize))
	mux.Handle("GET /oidc/login/{method}", c.locked(loginPage))
	mux.Handle("POST /oidc/login/{method}", c.locked(c.logIn))
	mux.Handle("GET /oidc/authorize/callback", c.locked(c.callback))
	mux.Handle("POST /oidc/oauth/token", c.locked(c.token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != c.Advertised() && r.Host+":443" != c.Advertised() {
			http.NotFound(w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (c *controller) authorize(r *http.Request) reply {
	target, err := url.Parse(r.FormValue("redirect_uri"))
	if err != nil || target.Path != "/auth/callback" || target.Hostname() != "localhost" && target.Hostname() != "127.0.0.1" {
		return oauthFailure("invalid_request", "The requested redirect_uri is missing in the client configuration.")
	}
	if client := r.FormValue("client_id"); client != "native" && client != "openziti" {
		return oauthFailure("invalid_request", "unable to retrieve client by id")
	}
	id := uuid.NewString()
	c.network.grants[id] = &grant{query: r.Form}
	method := "username"
	if len(r.TLS.PeerCertificates) > 0 {
		method = "cert"
	}
	return redirect("/oidc/login/" + method + "?authRequestID=" + id)
}

func loginPage(r *http.Request) reply {
	answer := text(http.StatusOK, "text/html; charset=utf-8", "<!DOCTYPE html><title>Login</title>")
	answer.header.Set("Auth-Request-Id", r.FormValue("authRequestID"))
	return answer
}

// logIn redirects to an absolute URL on the advertised port, whatever port the request came to.
func (c *controller) logIn(r *http.Request) reply {
	var body struct {
		ID          string   `json:"id"`
		ConfigTypes []string `json:"configTypes"`
	}
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
		body.ID = r.FormValue("id")
		body.ConfigTypes = r.Form["configTypes"]
	} else if !decode(r, &body) {
		return codeBadBody.reply()
	}
	grantID := cmp.Or(body.ID, r.FormValue("authRequestID"), r.Header.Get("Auth-Request-Id"))
	g := c.network.grants[grantID]
	id, refusal := c.network.authenticated(r, r.PathValue("method"))
	if g == nil || id == nil {
		status, message := codeInvalidAuth.describe()
		answer := text(status, "text/plain; charset=utf-8", message+"\n")
		maps.Copy(answer.header, refusal.header)
		return answer
	}
	g.apiSession, g.code = c.network.newAPISession(id, r.TLS.PeerCertificates, body.ConfigTypes), grantID+"."+rand.Text()
	return redirect(c.url("/oidc/authorize/callback?id=" + grantID))
}

func (c *controller) callback(r *http.Request) reply {
	g := c.network.grants[r.FormValue("id")]
	if g == nil || g.apiSession == nil {
		return oauthFailure("interaction_required", "the user is not logged in")
	}
	return redirect(g.query.Get("redirect_uri") + "?" + url.Values{"code": {g.code}, "state": {g.query.Get("state")}}.Encode())
}

func (c *controller) token(r *http.Request) reply {
	switch kind := r.FormValue("grant_type"); kind {
	case "authorization_code":
		return c.redeemCode(r)
	case "refresh_token":
		l, spent, err := c.network.parseToken(r.FormValue("refresh_token"), tokenRefresh)
		if err != nil {
			return refusedRefresh(err)
		}
		c.network.revoked[spent.ID] = true
		return c.issueTokens(l, "", false)
	case grantExchange:
		subject := tokenRefresh
		if r.FormValue("subject_token_type") == tokenType+"access_token" {
			subject = tokenAccess
		}
		l, _, err := c.network.parseToken(r.FormValue("subject_token"), subject)
		if err != nil {
			return oauthFailure("invalid_request", "subject_token is invalid")
		}
		if len(l.fingerprints) > 0 && (len(r.TLS.PeerCertificates) == 0 || !slices.Contains(l.fingerprints, fingerprint(r.TLS.PeerCertificates[0]))) {
			return oauthFailure("invalid_grant", "the token is bound to another certificate")
		}
		return c.issueTokens(l, "", r.FormValue("requested_token_type") == tokenType+"id_token")
	default:
		return oauthFailure("unsupported_grant_type", kind+" not supported")
	}
}

func refusedRefresh(err error) reply {
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return oauthFailure("invalid_grant", "refresh token expired")
	case errors.Is(err, jwt.ErrTokenMalformed):
		return oauthFailure("invalid_grant", "failed to parse refresh token")
	default:
		return oauthFailure("invalid_grant", "refresh token revoked")
	}
}

func (c *controller) redeemCode(r *http.Request) reply {
	id, _, _ := strings.Cut(r.FormValue("code"), ".")
	g := c.network.grants[id]
	if g == nil || g.apiSession == nil || g.code != r.FormValue("code") {
		return oauthFailure("invalid_grant", "invalid code")
	}
	delete(c.network.grants, id)
	challenge := sha256.Sum256([]byte(r.FormValue("code_verifier")))
	if base64.RawURLEncoding.EncodeToString(challenge[:]) != g.query.Get("code_challenge") {
		return oauthFailure("invalid_grant", "invalid code_challenge")
	}
	if r.FormValue("redirect_uri") != g.query.Get("redirect_uri") {
		return oauthFailure("invalid_grant", "redirect_uri does not correspond")
	}
	return c.issueTokens(g.apiSession, g.query.Get("nonce"), false)
}

// issueTokens answers a grant. An exchange that asks for an ID token gets it in the place of the access token.
func (c *controller) issueTokens(s *apiSession, nonce string, onlyID bool) reply {
	n := c.network
	who := c.claimsFor(s, tokenID, n.config.AccessTokenLife)
	who.Name, who.Nonce = s.identity.Name, nonce
	id, idErr := n.sign(who)
	access, accessErr := n.sign(c.claimsFor(s, tokenAccess, n.config.AccessTokenLife))
	refresh, refreshErr := n.sign(c.claimsFor(s, tokenRefresh, n.config.RefreshTokenLife))
	if errors.Join(idErr, accessErr, refreshErr) != nil {
		return codeUnhandled.reply()
	}
	// The claim counts whole seconds, so the token may end almost a second before its life has passed.
	answer := tokenReply{TokenType: "Bearer", ExpiresIn: int(n.config.AccessTokenLife.Seconds()) - 1}
	if onlyID {
		answer.AccessToken = id
	} else {
		answer.AccessToken, answer.RefreshToken, answer.IDToken = access, refresh, id
	}
	return reply{status: http.StatusOK, body: answer}
}
