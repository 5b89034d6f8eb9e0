//go:build linux

package harness

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// pageSize is the most that a controller lists at once.
const pageSize = 500

// object is the body of a request to the management API.
type object map[string]any

type entity struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type realRouter struct {
	entity
	SyncStatus         string            `json:"syncStatus"`
	SupportedProtocols map[string]string `json:"supportedProtocols"`
}

var errLoggedOut = errors.New("401 Unauthorized")

// call makes a request of the management API, and decodes the reply's data into result unless that is nil.
// A string is sent as it is. Like everything that calls it, it needs mu.
func (r *realNetwork) call(method, path string, body, result any) error {
	err := r.request(method, path, body, result)
	if errors.Is(err, errLoggedOut) && r.logIn() == nil {
		err = r.request(method, path, body, result)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, path, err)
	}
	return nil
}

func (r *realNetwork) request(method, path string, body, result any) error {
	contentType := "application/json"
	content, err := json.Marshal(body)
	if err != nil {
		return err
	}
	if text, raw := body.(string); raw {
		contentType, content = "text/plain", []byte(text)
	}
	if !strings.HasPrefix(path, "/") {
		path = "/edge/management/v1/" + path
	}
	url := "https://" + r.underlay.Address(cluster.Controller(0)).String() + path
	request, err := http.NewRequest(method, url, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {contentType}, "Zt-Session": {r.session}}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err = io.ReadAll(response.Body)
	switch text, raw := result.(*string); {
	case response.StatusCode == http.StatusUnauthorized:
		return errLoggedOut
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s: %s", response.Status, content)
	case err != nil || result == nil:
		return err
	case raw:
		*text = string(content)
		return nil
	}
	return json.Unmarshal(content, &struct{ Data any }{result})
}

// logIn uses the administrator that quickstart makes.
func (r *realNetwork) logIn() error {
	var session struct{ Token string }
	r.session = ""
	err := r.request(http.MethodPost, "authenticate?method=password", object{"username": "admin", "password": "admin"}, &session)
	r.session = session.Token
	return err
}

// takesWrites logs in and makes a change. After a start, ziti 2.0 answers CLUSTER_NO_LEADER until it has elected one.
func (r *realNetwork) takesWrites() error {
	if err := r.logIn(); err != nil {
		return err
	}
	id, err := r.create("config-types", object{"name": rand.Text()})
	if err != nil {
		return err
	}
	return r.call(http.MethodDelete, "config-types/"+id, nil, nil)
}

func (r *realNetwork) create(kind string, body object) (string, error) {
	var made entity
	err := r.call(http.MethodPost, kind, body, &made)
	return made.ID, err
}

func list[T any](r *realNetwork, kind string) (all []T, err error) {
	for {
		var page []T
		err := r.call(http.MethodGet, fmt.Sprintf("%s?limit=%d&offset=%d", kind, pageSize, len(all)), nil, &page)
		if all = append(all, page...); err != nil || len(page) < pageSize {
			return all, err
		}
	}
}

func (r *realNetwork) AddIdentity(spec testnet.Identity) (testnet.Enrollment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	identity := object{
		"name": spec.Name, "type": "Default", "isAdmin": false, "roleAttributes": spec.Roles,
		"appData": spec.AppData, "defaultHostingCost": spec.HostingCost,
	}
	if spec.HostingPrecedence != "" {
		identity["defaultHostingPrecedence"] = spec.HostingPrecedence
	}
	id, err := r.create("identities", identity)
	if err != nil {
		return testnet.Enrollment{}, err
	}
	enrollment := object{"identityId": id, "method": "ott", "expiresAt": time.Now().Add(cmp.Or(spec.TokenLife, testnet.DefaultTokenLife))}
	if spec.CA != "" {
		enrollment["method"], enrollment["caId"] = "ottca", spec.CA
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
		return r.call(http.MethodPost, path+"/request-extend", object{"rollKeys": true}, nil)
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
	added.ID, err = r.create("cas", object{
		"name": rand.Text(), "certPem": pki.PEM(ca.Chain[0]), "identityRoles": append([]string{}, roles...),
		"isAuthEnabled": true, "isOttCaEnrollmentEnabled": true, "isAutoCaEnrollmentEnabled": true,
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

func (r *realNetwork) ListTerminators() ([]testnet.Terminator, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.terminators()
}

func (r *realNetwork) terminators() ([]testnet.Terminator, error) {
	listed, err := list[struct {
		Service, Router             entity
		Binding, HostID, InstanceID string
		Cost                        uint16
		Precedence                  testnet.Precedence
	}](r, "/fabric/v1/terminators") // the edge API leaves out the host
	var all []testnet.Terminator
	for _, t := range listed {
		if t.Binding == "tunnel" {
			t.HostID = ""
		}
		all = append(all, testnet.Terminator{
			Service: t.Service.Name, Router: t.Router.Name, HostID: t.HostID, InstanceID: t.InstanceID, Cost: t.Cost, Precedence: t.Precedence,
		})
	}
	return all, err
}
