package tunnel

import (
	"errors"
	"net/netip"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// capture is the kernel's side of the tunnel.
type capture interface {
	Apply(route.Plan) (map[route.Listener]error, error)
	AddSourceAddr(netip.Addr) (release func(), err error)
}

// NullCapture lets a tunnel work out its routes without touching the kernel or opening a port.
type NullCapture struct{}

// Apply does nothing.
func (NullCapture) Apply(route.Plan) (map[route.Listener]error, error) { return nil, nil }

// AddSourceAddr always fails.
func (NullCapture) AddSourceAddr(netip.Addr) (func(), error) { return nil, errors.ErrUnsupported }
