//go:build linux

package harness

import (
	"crypto/rand"
	"net/http"
	"testing"

	"github.com/openziti/edge-api/rest_model"
)

// RequireOS has the dial policy of a role demand an operating system, such as "Linux", in the place of any earlier
// demand. The policy may be in use already. The test must have set Options.NeedsReal.
func (c *Cluster) RequireOS(t testing.TB, role, system string) {
	t.Helper()
	must(t, c.realNetwork(t).requireOS(role, system))
}

func (r *realNetwork) requireOS(role, system string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	policy := policyName("Dial", role)
	if err := r.permit("Dial", policy, "#"+role); err != nil {
		return err
	}
	check := &rest_model.PostureCheckOperatingSystemCreate{
		OperatingSystems: []*rest_model.OperatingSystem{{Type: new(rest_model.OsType(system)), Versions: []string{">=3.0.0"}}},
	}
	check.SetName(new(rand.Text()))
	id, err := r.create("posture-checks", check)
	if err != nil {
		return err
	}
	return r.call(http.MethodPatch, "service-policies/"+r.policies[policy], policyPatch{PostureCheckRoles: []string{"@" + id}}, nil)
}
