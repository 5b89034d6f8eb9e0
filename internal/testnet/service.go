package testnet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Service describes a service together with its policies.
type Service struct {
	Name string
	// Configs holds a JSON object for each config type, such as intercept.v1.
	Configs map[string]string
	// Dialers and Binders are the roles of the identities that may dial it and host it.
	Dialers, Binders []string
	// RouterHosted has the routers' tunnelers host it, as its host.v1, host.v2 or ziti-tunneler-server.v1 says.
	RouterHosted bool
	// Plaintext leaves end-to-end encryption optional.
	Plaintext bool
	// NoRouter leaves it out of every service edge router policy.
	NoRouter bool
	// RequiredOS is an operating system, such as Linux, that a posture check demands. Only the test network has it.
	RequiredOS string
}

// The permissions, which are also the types of session.
const (
	permitDial = "Dial"
	permitBind = "Bind"
)

type service struct {
	Service
	id               string
	created, updated time.Time
	terminators      []*terminator
}

// PutServices creates services, or replaces those of the same name. A host that loses its permission is unbound;
// open circuits go on.
func (n *Network) PutServices(specs ...Service) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, spec := range specs {
		if err := n.putService(spec); err != nil {
			return fmt.Errorf("service %s: %w", spec.Name, err)
		}
	}
	return nil
}

func (n *Network) putService(spec Service) error {
	for kind, text := range spec.Configs {
		if err := json.Unmarshal([]byte(text), new(map[string]json.RawMessage)); err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
	}
	backends, err := backendsOf(spec)
	if err != nil {
		return err
	}
	s := n.byName[spec.Name]
	if s == nil {
		s = &service{id: newID(), created: time.Now()}
		at, _ := n.serviceIndex(s.id)
		n.services, n.byName[spec.Name] = slices.Insert(n.services, at, s), s
	}
	s.Service, s.updated = spec, n.markChanged()
	s.unbind("session ended", func(t *terminator) bool { return t.link == nil || !s.permits(t.link.identity, permitBind) })
	for _, backend := range backends {
		for _, r := range n.routers {
			s.terminators = append(s.terminators, backend.terminator(r))
		}
	}
	return nil
}

// DeleteService removes a service and unbinds its hosts. Open circuits go on.
func (n *Network) DeleteService(name string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.byName[name]
	if s == nil {
		return fmt.Errorf("no service %s", name)
	}
	at, _ := n.serviceIndex(s.id)
	n.services = slices.Delete(n.services, at, at+1)
	delete(n.byName, name)
	s.unbind("session ended", func(*terminator) bool { return true })
	n.markChanged()
	return nil
}

// markChanged moves the time of the last change on by at least the millisecond that the API shows. It needs mu.
func (n *Network) markChanged() time.Time {
	n.changed = n.changed.Add(max(time.Millisecond, time.Since(n.changed)))
	return n.changed
}

// serviceIndex needs mu.
func (n *Network) serviceIndex(id string) (int, bool) {
	return slices.BinarySearchFunc(n.services, id, func(s *service, id string) int { return strings.Compare(s.id, id) })
}

// service returns nil for an unknown id. It needs mu.
func (n *Network) service(id string) *service {
	if at, found := n.serviceIndex(id); found {
		return n.services[at]
	}
	return nil
}

func (s *service) permits(id *identity, permission string) bool {
	return permission == permitDial && id.hasRole(s.Dialers) || permission == permitBind && id.hasRole(s.Binders)
}

func (s *service) visibleTo(id *identity) bool {
	return s != nil && (s.permits(id, permitDial) || s.permits(id, permitBind))
}
