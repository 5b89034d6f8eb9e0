package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/processors"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// startPoll is how often a one-off command looks at whether its tunnel has started.
const startPoll = 5 * time.Millisecond

// oneOffDefaults replace the sidecar's: a person reads standard error, and waits for the command to end.
func oneOffDefaults() map[string]string {
	return map[string]string{"log-level": "warn", "log-format": "text", "drain": "5s"}
}

// runOneOff logs in, and calls use once started reports true. It captures and hosts nothing, whatever the settings say,
// so that it also works in the container of a running sidecar. Afterwards, open flows get --drain to finish.
func (s *settings) runOneOff(ctx context.Context, started func(*tunnel.Tunnel) bool, use func(*sidecar) error) error {
	s.setMode(tunnel.NoCapture)
	c, err := s.prepareSidecar(true)
	if err != nil {
		return err
	}
	defer c.close()
	if err := s.step("open ports", c.openFrontEnds); err != nil {
		return err
	}
	starting, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if err := s.step("find or enroll identities", func() error { return c.joinNetworks(starting) }); err != nil {
		return err
	}

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	defer c.closeFrontEnds() // before the drain, which idle HTTP connections would hold up
	tasks.Go(func() { c.tunnel.Run(running, tunnel.NullCapture{}) })
	tasks.Go(func() { memory.Tend(running, s.log) })
	tasks.Go(func() { processors.FollowLoad(running, s.log) })
	if err := s.step("log in and list services", func() error { return c.awaitStart(starting, started) }); err != nil {
		return err
	}
	return use(c)
}

// awaitStart fails at once for an identity that is rejected, since waiting cannot help that.
func (c *sidecar) awaitStart(ctx context.Context, started func(*tunnel.Tunnel) bool) error {
	began := time.Now()
	for !started(c.tunnel) {
		blockers := c.tunnel.Blockers()
		switch {
		case len(blockers) == 0:
			return nil
		case fault.Rejected(&blockers[0].Error):
			return &blockers[0].Error
		case ctx.Err() != nil:
			return fmt.Errorf("not ready after %s: %w", time.Since(began).Round(100*time.Millisecond), &blockers[0].Error)
		}
		if time.Since(began) > quietStart {
			c.tunnel.Refresh() // someone is waiting, so retries should be quick
		}
		time.Sleep(startPoll)
	}
	return nil
}

func hasServices(t *tunnel.Tunnel) bool {
	select {
	case <-t.Settled():
		return true
	default:
		return false
	}
}

func isReady(t *tunnel.Tunnel) bool { return len(t.Blockers()) == 0 }

// ignoreSidecarSettings drops the ports and requirements that the environment may hold for a sidecar.
func (s *settings) ignoreSidecarSettings() {
	s.frontEndSettings, s.require = frontEndSettings{}, nil
}
