//go:build linux

package harness

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
)

// The attributes that put a service under the standing policies.
const (
	routedAttribute       = "routed"
	routerHostedAttribute = "router-hosted"
)

// realService is what has been created for a service.
type realService struct {
	id      string
	configs map[string]string // ids, by type
}

// policyPatch changes the roles of a policy, and leaves those that it omits as they are.
type policyPatch struct {
	ServiceRoles      []string `json:"serviceRoles,omitempty"`
	PostureCheckRoles []string `json:"postureCheckRoles,omitempty"`
}

// setUpPolicies narrows quickstart's service edge router policy, lets the routers host, and learns the config types.
func (r *realNetwork) setUpPolicies() error {
	policies, err := list[entity](r, "service-edge-router-policies")
	if err != nil {
		return err
	}
	for _, policy := range policies {
		narrowed := policyPatch{ServiceRoles: []string{"#" + routedAttribute}}
		if err := r.call(http.MethodPatch, "service-edge-router-policies/"+policy.ID, narrowed, nil); err != nil {
			return err
		}
	}
	routers, err := list[entity](r, "edge-routers")
	if err != nil {
		return err
	}
	var tunnelers []string
	for _, router := range routers {
		tunnelers = append(tunnelers, "@"+router.ID)
	}
	if err := r.permit("Bind", routerHostedAttribute, tunnelers...); err != nil {
		return err
	}
	types, err := list[entity](r, "config-types")
	r.types = map[string]string{}
	for _, kind := range types {
		r.types[kind.Name] = kind.ID
	}
	return err
}

// policyName is the name of the policy that gives a role a permission, and the attribute of the services under it.
func policyName(permission, role string) string { return permission + "-" + role }

// permit creates a policy, unless it exists, that lets identities dial or bind the services with its name as attribute.
func (r *realNetwork) permit(permission, name string, identities ...string) (err error) {
	if r.policies[name] != "" {
		return nil
	}
	r.policies[name], err = r.create("service-policies", rest_model.ServicePolicyCreate{
		Name: &name, Type: new(rest_model.DialBind(permission)), Semantic: new(rest_model.SemanticAnyOf),
		IdentityRoles: identities, ServiceRoles: []string{"#" + name},
	})
	return err
}

func (r *realNetwork) PutServices(specs ...testnet.Service) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var routerHosted []string
	for _, spec := range specs {
		if err := r.putService(spec); err != nil {
			return fmt.Errorf("service %s: %w", spec.Name, err)
		}
		if spec.RouterHosted && !spec.NoRouter {
			routerHosted = append(routerHosted, spec.Name)
		}
	}
	return r.hostOnEveryRouter(routerHosted)
}

func (r *realNetwork) putService(spec testnet.Service) error {
	attributes, err := r.attributes(spec)
	if err != nil {
		return err
	}
	s := r.services[spec.Name]
	if s == nil {
		s = &realService{configs: map[string]string{}}
	}
	configs := []string{}
	for kind, text := range spec.Configs {
		if err := r.putConfig(s, kind, text); err != nil {
			return err
		}
		configs = append(configs, s.configs[kind])
	}
	body := rest_model.ServiceCreate{Name: &spec.Name, Configs: configs, RoleAttributes: attributes, EncryptionRequired: new(!spec.Plaintext)}
	if s.id != "" {
		return r.call(http.MethodPut, "services/"+s.id, body, nil)
	}
	s.id, err = r.create("services", body)
	if err == nil {
		r.services[spec.Name] = s
	}
	return err
}

// putConfig edits the service's config of a type, or creates it, and the type too if that is new.
func (r *realNetwork) putConfig(s *realService, kind, text string) (err error) {
	body := struct {
		Name   string          `json:"name"`
		Data   json.RawMessage `json:"data"`
		TypeID string          `json:"configTypeId,omitempty"`
	}{Name: rand.Text(), Data: json.RawMessage(text)}
	if id := s.configs[kind]; id != "" {
		return r.call(http.MethodPut, "configs/"+id, body, nil)
	}
	if r.types[kind] == "" {
		r.types[kind], err = r.create("config-types", entity{Name: kind})
		if err != nil {
			return err
		}
	}
	body.TypeID = r.types[kind]
	s.configs[kind], err = r.create("configs", body)
	return err
}

// attributes puts a service under the policies that it asks for, and creates those that are missing.
func (r *realNetwork) attributes(spec testnet.Service) ([]string, error) {
	attributes := []string{}
	for permission, roles := range map[string][]string{"Dial": spec.Dialers, "Bind": spec.Binders} {
		for _, role := range roles {
			attribute := policyName(permission, role)
			if err := r.permit(permission, attribute, "#"+role); err != nil {
				return nil, err
			}
			attributes = append(attributes, attribute)
		}
	}
	if spec.RouterHosted {
		attributes = append(attributes, routerHostedAttribute)
	}
	if !spec.NoRouter {
		attributes = append(attributes, routedAttribute)
	}
	return attributes, nil
}

func (r *realNetwork) DeleteService(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.services[name]
	if s == nil {
		return fmt.Errorf("no service %s", name)
	}
	delete(r.services, name)
	return r.call(http.MethodDelete, "services/"+s.id, nil, nil)
}
