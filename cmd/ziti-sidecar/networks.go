package main

import (
	"cmp"
	"context"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
)

// slowPoll is what a poll rate of 0 means, as it does to `ziti tunnel`.
const slowPoll = 5 * time.Minute

// joinNetworks finds the identities, enrolling if it must, and gives the tunnel a network for each.
func (c *sidecar) joinNetworks(ctx context.Context) error {
	ids, _, err := c.identities(ctx, c.dialer, c.tunnel.Block)
	if err != nil {
		return err
	}
	c.tunnel.Block(fault.New(fault.Starting, "the sidecar is starting"))
	for i, id := range ids {
		config := c.networkConfig(id, c.dialer)
		config.Index, config.OnChange, config.Budget = i, c.tunnel.Changed, c.budget
		if len(ids) > 1 {
			config.Log = c.log.With("identity", id.ID())
		}
		c.tunnel.Join(overlay.New(config))
	}
	return c.checkControllersOutsidePool(ctx, c.dialer, ids)
}

func (s *settings) networkConfig(id *identity.Identity, dialer *underlay.Dialer) overlay.Config {
	return overlay.Config{
		Identity: id, Origin: s.origin(id), Dialer: dialer, Via: s.runtimeVia(), Version: version, Poll: cmp.Or(s.poll, slowPoll), Log: s.log,
	}
}
