package testnet

import (
	"fmt"
	"slices"
	"time"

	"github.com/openziti/channel/v4"
	"github.com/openziti/sdk-golang/ziti/edge"
)

// Quirks are ways in which real routers differ from one another, or misbehave. They apply to what happens after they
// are set.
type Quirks struct {
	// Version replaces the one in the router's hello.
	Version string
	// NoFlowControl ignores a client's wish for flow control, as a router before 1.6 does.
	NoFlowControl bool
	// OnlyWSS has the controller list no tls address for the router.
	OnlyWSS bool
	// ClockBehind makes a new access token look as if it were not valid yet.
	ClockBehind time.Duration
	// SilentWithoutController leaves a dial unanswered while no controller runs, as a real router mostly does.
	SilentWithoutController bool
	// EndBinds, if set, accepts each bind and then ends it with this error, as when the controller refuses a terminator.
	EndBinds *edge.Error
}

// SetQuirks replaces those of router i.
func (n *Network) SetQuirks(i int, quirks Quirks) { n.routers[i].quirks.Store(&quirks) }

func (r *router) currentQuirks() Quirks {
	if quirks := r.quirks.Load(); quirks != nil {
		return *quirks
	}
	return Quirks{}
}

// Binds counts the binds that routers have received.
func (n *Network) Binds() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.binds
}

// DeleteTerminators removes a service's terminators at the controller. As in a real network, their hosts are not told.
func (n *Network) DeleteTerminators(service string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.byName[service]
	if s == nil {
		return fmt.Errorf("no service %s", service)
	}
	s.terminators = nil
	return nil
}

// UpdateIdentity replaces an identity's hosting defaults and appData, which does not count as a change of its services.
func (n *Network) UpdateIdentity(id string, spec Identity) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	found := n.identities[id]
	if found == nil {
		return fmt.Errorf("no identity %s", id)
	}
	found.HostingCost, found.HostingPrecedence, found.AppData = spec.HostingCost, spec.HostingPrecedence, spec.AppData
	return nil
}

// anyControllerOnline reports whether a router can ask one.
func (n *Network) anyControllerOnline() bool {
	return slices.ContainsFunc(n.controllers, func(c *controller) bool { return c.online.Load() })
}

// restarted does what follows when the only running controller has just started. It has forgotten all posture, and
// the routers register their terminators again with the cost and precedence of the bind.
func (n *Network) restarted() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.markChanged()
	for _, id := range n.identities {
		id.os = ""
	}
	for _, s := range n.services {
		for _, t := range s.terminators {
			if t.link != nil {
				t.Cost, t.Precedence = 0, PrecedenceDefault
				t.rank(t.bind)
				t.confirm()
			}
		}
	}
}

// confirm tells a host that the controller knows of its terminator.
func (t *terminator) confirm() {
	if wanted, _ := t.bind.GetBoolHeader(edge.SupportsBindSuccessHeader); wanted {
		established := channel.NewMessage(edge.ContentTypeBindSuccess, nil)
		established.PutUint32Header(edge.ConnIdHeader, connID(t.bind))
		t.link.send(established)
	}
}
