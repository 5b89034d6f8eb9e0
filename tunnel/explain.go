package tunnel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// explain says why no service matches a flow, and which one came closest.
func (t *Tunnel) explain(v *view, wanted service.Flow) (*service.Service, error) {
	if !v.complete {
		if blockers := t.Blockers(); len(blockers) > 0 {
			return nil, &blockers[0].Error
		}
	}
	host := cmp.Or(wanted.Name, wanted.Dst.Addr().String())
	if serving := v.table.Serving(wanted); len(serving) > 0 {
		if wanted.Name == "" && t.inPool(wanted.Dst.Addr()) {
			return nil, fault.New(fault.NoService, "%s is in the pool, where the CIDR of service %s does not apply", host, serving[0].Name).
				WithCheck("choose a --pool that no service intercepts")
		}
		return serving[0], wrongPort(serving, wanted)
	}
	label, _, _ := strings.Cut(host, ".")
	for _, svc := range v.services {
		if svc.CanDial && svc.Intercept == nil && (strings.EqualFold(svc.Name, host) || strings.EqualFold(svc.Name, label)) {
			why := strings.Join(svc.Problems, "; ")
			return svc, fault.New(fault.NoIntercept, "service %s intercepts nothing: %s", svc.Name, cmp.Or(why, "it has no intercept.v1 config")).
				WithCheck("the service's configs")
		}
	}
	return nil, fault.New(fault.NoService, "none of this identity's %d services intercepts %s", len(v.services), host).
		WithCheck("the name, and that a Dial policy gives the identity its service; `ziti-sidecar services` lists them")
}

func wrongPort(serving []*service.Service, wanted service.Flow) error {
	const shown = 3
	var offers []string
	for _, svc := range serving[:min(len(serving), shown)] {
		intercept := svc.Intercept
		if slices.ContainsFunc(intercept.Ports(wanted.Protocol), func(r service.PortRange) bool { return r.Contains(wanted.Dst.Port()) }) {
			return fault.New(fault.NoIntercept, "service %s does not admit the source %s", svc.Name, wanted.Src.Addr()).WithCheck("its allowedSourceAddresses")
		}
		offers = append(offers, fmt.Sprintf("service %s intercepts %s %s", svc.Name, join(intercept.Protocols, " and "), join(intercept.PortRanges, ", ")))
	}
	asked := fmt.Sprint(wanted.Dst.Port())
	if !slices.Contains(serving[0].Intercept.Protocols, wanted.Protocol) {
		asked = wanted.Protocol.String() + " " + asked
	}
	return fault.New(fault.WrongPort, "%s, not %s", strings.Join(offers, "; "), asked)
}

func join[T fmt.Stringer](items []T, separator string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, separator)
}
