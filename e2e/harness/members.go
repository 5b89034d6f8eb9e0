//go:build linux

package harness

import (
	"fmt"
	"slices"

	"github.com/openziti/edge-api/rest_model"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// maxMemberRestarts bounds the restarts that it may take until a cluster lists the address of every controller.
const maxMemberRestarts = 6

// realMember is a controller as its cluster lists it.
type realMember struct {
	Name         string
	IsOnline     bool
	APIAddresses rest_model.APIAddressList
}

// awaitMemberAddresses makes sure that the cluster lists the client API of every controller. A ziti 2.0 controller
// takes connections from its peers a moment before it can tell them its addresses. If the leader connects in that
// moment, it lists the controller with none, and no client can discover it. Such a controller is restarted.
func (r *realNetwork) awaitMemberAddresses() error {
	for range maxMemberRestarts {
		members, err := r.awaitMembersOnline()
		if err != nil {
			return err
		}
		unlisted := slices.IndexFunc(members, func(member realMember) bool { return len(member.APIAddresses["edge-client"]) == 0 })
		if unlisted < 0 {
			return nil
		}
		r.t.Logf("restarting %s, which the cluster lists with no address", members[unlisted].Name)
		r.StopController(unlisted)
		if err := r.StartController(unlisted); err != nil {
			return err
		}
	}
	return fmt.Errorf("after %d restarts, the cluster still lists a controller with no address", maxMemberRestarts)
}

// awaitMembersOnline waits until the cluster lists every controller as online, and returns them in order.
func (r *realNetwork) awaitMembersOnline() (members []realMember, err error) {
	err = poll(WaitTimeout, func() error {
		listed, err := list[realMember](r, "controllers")
		if err != nil {
			return err
		}
		members = nil
		for _, hop := range r.underlay.Hops(cluster.KindController) {
			at := slices.IndexFunc(listed, func(member realMember) bool { return member.Name == instance(hop.Index) && member.IsOnline })
			if at < 0 {
				return fmt.Errorf("%s is not online: the cluster lists %+v", hop.Host(), listed)
			}
			members = append(members, listed[at])
		}
		return nil
	})
	return members, err
}
