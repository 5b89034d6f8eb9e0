//go:build linux

package harness

import (
	"crypto/rand"
	"net/http"
	"testing"
)

// RequireOS has the dial policy of a role demand an operating system, such as "Linux", in the place of any earlier
// demand. The policy may be in use already. The test must have set Options.NeedsReal.
func (c *Cluster) RequireOS(t testing.TB, role, system string) {
	t.Helper()
	must(t, feature[*realNetwork](t, c, "posture checks").requireOS(role, system))
}

func (r *realNetwork) requireOS(role, system string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	policy := policyName("Dial", role)
	if err := r.permit("Dial", policy, "#"+role); err != nil {
		return err
	}
	id, err := r.create("posture-checks", object{
		"name": rand.Text(), "typeId": "OS", "operatingSystems": []object{{"type": system, "versions": []string{">=3.0.0"}}},
	})
	if err != nil {
		return err
	}
	return r.call(http.MethodPatch, "service-policies/"+r.policies[policy], object{"postureCheckRoles": []string{"@" + id}}, nil)
}
