//go:build linux

package harness

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// realTerminator is a terminator as the fabric API lists it. The edge API leaves out the host.
type realTerminator struct {
	ID                          string
	Service, Router             entity
	Binding, HostID, InstanceID string
	Cost                        uint16
	Precedence                  testnet.Precedence
}

const terminatorsPath = "/fabric/v1/terminators"

func (r *realNetwork) ListTerminators() ([]testnet.Terminator, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	listed, err := list[realTerminator](r, terminatorsPath)
	var all []testnet.Terminator
	for _, t := range listed {
		if t.Binding == "tunnel" {
			t.HostID = ""
		}
		all = append(all, testnet.Terminator{
			Service: t.Service.Name, Router: t.Router.Name, HostID: t.HostID, InstanceID: t.InstanceID, Cost: t.Cost, Precedence: t.Precedence,
		})
	}
	return all, err
}

func (r *realNetwork) DeleteTerminators(service string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	listed, err := list[realTerminator](r, terminatorsPath)
	if err != nil {
		return err
	}
	listed = slices.DeleteFunc(listed, func(t realTerminator) bool { return t.Service.Name != service })
	if len(listed) == 0 {
		return fmt.Errorf("service %s has no terminator to delete", service)
	}
	for _, t := range listed {
		if err := r.call(http.MethodDelete, terminatorsPath+"/"+t.ID, nil, nil); err != nil {
			return err
		}
	}
	return nil
}

// hostOnEveryRouter is awaitRouterHosting with a second chance. Now and then, a router of a ziti 2.0 cluster that has
// just started never takes up a new service. It does when it starts again. It needs mu.
func (r *realNetwork) hostOnEveryRouter(services []string) error {
	err := r.awaitRouterHosting(slices.Clone(services))
	routers := r.running(cluster.KindRouter)
	if err == nil || len(routers) < 2 {
		return err
	}
	r.t.Logf("restarting the routers, because %v", err)
	for _, router := range routers {
		r.processes[router].Kill()
		if err := r.launch(router); err != nil {
			return err
		}
		if err := r.awaitRouter(router); err != nil {
			return err
		}
	}
	return r.awaitRouterHosting(services)
}

// awaitRouterHosting waits until each running router has a terminator for each of the services. It needs mu.
func (r *realNetwork) awaitRouterHosting(services []string) error {
	routers := len(r.running(cluster.KindRouter))
	for len(services) > 0 && routers > 0 { // the wait starts again for as long as the routers make progress
		before := len(services)
		err := poll(WaitTimeout, func() error {
			listed, err := list[realTerminator](r, terminatorsPath)
			if err != nil {
				return err
			}
			hosts := map[string]int{}
			for _, t := range listed {
				hosts[t.Service.Name]++
			}
			services = slices.DeleteFunc(services, func(name string) bool { return hosts[name] >= routers })
			if len(services) == before {
				return fmt.Errorf("not every router hosts %v: the terminators are %+v", services, listed[:min(len(listed), 10)])
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
