package testnet

import (
	"time"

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
