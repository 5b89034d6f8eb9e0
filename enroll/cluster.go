package enroll

import (
	"net/url"
	"slices"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
)

// runtimeAPIs returns the client API of the issuer, followed by those of the other members of its cluster, so that a
// pod can start while the issuer is down.
//
// The token lists the addresses at which routers reach the members. Those give the members' names only if the issuer's
// name is among them, and their ports only if the issuer serves routers and clients on one port. Whatever cannot be
// known here, `run` learns at its first login.
func (e *enrollment) runtimeAPIs() []*url.URL {
	issuer := e.Token.api
	var members []*url.URL
	for _, address := range e.Token.claims.Controllers {
		if member, err := identity.ParseAPI("https://" + strings.TrimPrefix(strings.TrimPrefix(address, "tls:"), "//")); err == nil {
			members = append(members, member)
		}
	}
	if !slices.ContainsFunc(members, func(member *url.URL) bool { return strings.EqualFold(member.Hostname(), issuer.Hostname()) }) {
		members = nil
	}
	sharesPort := slices.ContainsFunc(members, func(member *url.URL) bool { return identity.SameController(member, issuer) })

	var apis []*url.URL
	for _, api := range slices.Concat([]*url.URL{issuer}, members) {
		switch {
		case e.RuntimePort != 0:
			api = identity.WithPort(api, e.RuntimePort)
		case api != issuer && !sharesPort:
			api = identity.WithPort(api, identity.Port(issuer))
		}
		apis = identity.AddControllers(apis, api)
	}
	return apis
}
