package sidecar

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

const (
	// startPoll is how often RunOnce looks at whether its tunnel has started.
	startPoll = 5 * time.Millisecond
	// healthyStart is longer than a start takes when nothing is wrong.
	healthyStart = 500 * time.Millisecond
)

// Goal is how far a start must get before RunOnce calls its task.
type Goal uint8

// The goals.
const (
	// Ready is when a first request would work.
	Ready Goal = iota
	// HasServices is when the first list of services has arrived, even if no router is connected yet.
	HasServices
)

// RunOnce logs in, and calls task once the start has reached goal, which must take less than timeout. It serves no
// health, and DNS only to a confined command. When task returns, open flows get the drain to finish.
func (s *Sidecar) RunOnce(ctx context.Context, goal Goal, timeout time.Duration, task func() error) error {
	stopAudit, err := s.startAudit()
	if err != nil {
		return err
	}
	defer stopAudit()
	if s.config.Confine == nil && s.config.Tunnel.ProxyAddr.IsValid() {
		s.logPolicy()
	}
	if s.config.Confine != nil {
		err = step(s.log, "make the command's namespace", s.startNamespace)
	} else {
		err = step(s.log, "open ports", s.openPorts)
	}
	if err != nil {
		return err
	}
	starting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := step(s.log, "find or enroll identities", func() error { return s.joinNetworks(starting) }); err != nil {
		return err
	}
	if s.namespace != nil { // only now, so that it is set up during the login
		if err := step(s.log, "open ports in the command's namespace", s.serveNamespace); err != nil {
			return err
		}
	}

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop()
	defer s.closePorts() // before the drain, so that no new flow prolongs it
	parts.Go(func() { s.Tunnel.Run(running, tunnel.NullCapture{}) })
	go tuneRuntime(running, usualSlack, s.log) // a command would inherit any other slack
	if err := step(s.log, "log in and list services", func() error { return s.await(starting, goal) }); err != nil {
		return err
	}
	return task()
}

// await waits until the start has reached its goal. It fails at once for a rejected identity, since waiting cannot help that.
func (s *Sidecar) await(ctx context.Context, goal Goal) error {
	var hasServices <-chan struct{}
	if goal == HasServices {
		hasServices = s.Tunnel.Settled()
	}
	for began := time.Now(); ; time.Sleep(startPoll) {
		select {
		case <-hasServices:
			return nil
		default:
		}
		switch blockers := s.Tunnel.Blockers(); {
		case len(blockers) == 0:
			return nil
		case fault.Rejected(&blockers[0].Error):
			return &blockers[0].Error
		case ctx.Err() != nil:
			return fmt.Errorf("not ready after %s: %w", time.Since(began).Round(100*time.Millisecond), &blockers[0].Error)
		case time.Since(began) > healthyStart:
			s.Tunnel.Refresh() // someone is waiting, so retries should be quick
		}
	}
}
