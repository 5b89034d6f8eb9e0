//go:build linux

package harness

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// pageSize is the most that a controller lists at once.
const pageSize = 500

type entity struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
}

type realRouter struct {
	entity
	SyncStatus         string            `json:"syncStatus"`
	SupportedProtocols map[string]string `json:"supportedProtocols"`
}

var errLoggedOut = errors.New("401 Unauthorized")

// call makes a request of the first running controller's management API, and decodes the reply's data into result
// unless that is nil. A string is sent as it is. Like everything that calls it, it needs mu.
func (r *realNetwork) call(method, path string, body, result any) error {
	if r.leaderUnknown && r.hasQuorum() {
		if err := r.awaitLeader(); err != nil {
			return err
		}
	}
	return r.requestAsAdmin(method, path, body, result)
}

// requestAsAdmin logs in if the controller does not know the session, and then makes the request again.
func (r *realNetwork) requestAsAdmin(method, path string, body, result any) error {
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
	controllers := r.running(cluster.KindController)
	if len(controllers) == 0 {
		return errors.New("no controller runs")
	}
	url := "https://" + controllers[0].Advertised() + path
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
	err := r.request(http.MethodPost, "authenticate?method=password", rest_model.Authenticate{Username: "admin", Password: "admin"}, &session)
	r.session = session.Token
	return err
}

// awaitLeader waits until a change succeeds. ziti 2.0 answers CLUSTER_NO_LEADER to changes until it has elected a
// leader, even in a cluster of one.
func (r *realNetwork) awaitLeader() error {
	err := poll(serverStartTimeout, func() error {
		var probe entity
		if err := r.requestAsAdmin(http.MethodPost, "config-types", entity{Name: rand.Text()}, &probe); err != nil {
			return err
		}
		return r.requestAsAdmin(http.MethodDelete, "config-types/"+probe.ID, nil, nil)
	})
	if err != nil {
		return fmt.Errorf("the controller takes no changes: %w", err)
	}
	r.leaderUnknown = false
	return nil
}

func (r *realNetwork) create(kind string, body any) (string, error) {
	var made entity
	err := r.call(http.MethodPost, kind, body, &made)
	return made.ID, err
}

func list[T any](r *realNetwork, kind string) (all []T, err error) {
	for {
		var page []T
		err := r.call(http.MethodGet, fmt.Sprintf("%s?limit=%d&offset=%d", kind, pageSize, len(all)), nil, &page)
		all = append(all, page...)
		if err != nil || len(page) < pageSize {
			return all, err
		}
	}
}
