//go:build linux

package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

const (
	// fleetProbeInterval keeps the probes of 100 pods from taking the CPU that their starts need.
	fleetProbeInterval = 100 * time.Millisecond
	// A container that fails is started again after restartDelay, at most maxRestarts times. The kubelet waits longer.
	restartDelay = time.Second
	maxRestarts  = 10
)

func TestFleet(t *testing.T) {
	measure(t, harness.Options{NeedsReal: "a controller's CPU time"}, []group{groupFleet}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		controller := c.ServerProcess(t, cluster.Controller(0))
		var figures table
		inTurns(t, tunnelers(), func(p program) {
			f := &fleet{t: t, program: p.atLowestPriority(), controller: controller}
			for range sizes().fleetPods {
				f.pods = append(f.pods, p.newPod(t, c))
			}
			f.measure(figures.column(p.name))
			f.remove()
		})
		t.Logf("%d pods, medians of %d rounds:%s", sizes().fleetPods, *roundsFlag, figures.text("times better"))
	})
}

// atLowestPriority stands in for a controller with cores of its own. Without it, 100 pods that make RSA keys starve
// the controller until its handshakes time out.
func (p program) atLowestPriority() program {
	lower := func(start func(*testing.T, *harness.Pod) *harness.Process) func(*testing.T, *harness.Pod) *harness.Process {
		return func(t *testing.T, pod *harness.Pod) *harness.Process {
			process := start(t, pod)
			if err := syscall.Setpriority(syscall.PRIO_PGRP, process.Pid(), 19); err != nil && process.Running() {
				t.Errorf("lowering the priority: %v", err)
			}
			return process
		}
	}
	p.enroll, p.run = lower(p.enroll), lower(p.run)
	return p
}

// fleet is many pods of one program, each with a token of its own.
type fleet struct {
	t          *testing.T
	program    program
	controller *harness.Process
	pods       []*harness.Pod
	processes  []*harness.Process // of the pods, once they have started
	restarts   atomic.Int64
}

// measure starts the fleet and lets it idle. What the controller uses with no pod is taken off both of its figures.
func (f *fleet) measure(record recorder) {
	pods := float64(len(f.pods))
	baseline := idleCores(f.t, f.controller, sizes().idle)
	var lastAnswer time.Duration
	wall, cpu := cost(f.t, f.controller, func() {
		lastAnswer = f.start()
		time.Sleep(sizes().settle) // a start goes on making requests after its first answer
	})
	record(figure{name: "tokens to the last pod's first answer", unit: "ms"}, 1000*lastAnswer.Seconds())
	record(figure{name: "containers that failed and were restarted", unit: "count"}, float64(f.restarts.Load()))
	record(figure{name: "controller CPU per start", unit: "ms"}, 1000*(cpu.Seconds()-baseline*wall.Seconds())/pods)

	idle := idleCores(f.t, f.controller, sizes().fleetIdle)
	record(figure{name: "controller CPU per idle pod", unit: "microcores"}, 1e6*(idle-baseline)/pods)
	for _, pod := range f.pods { // a pod that had died would have cost the controller nothing
		pod.ExpectAnswer(f.t, "gateway.ziti:80")
	}
}

// start starts all pods at once, and returns the time until the last of them has had an answer.
func (f *fleet) start() time.Duration {
	ctx, cancel := context.WithTimeout(f.t.Context(), startTimeout)
	defer cancel()
	f.processes = make([]*harness.Process, len(f.pods))
	began := time.Now()
	all, ctx := errgroup.WithContext(ctx)
	for i, pod := range f.pods {
		all.Go(func() error {
			if err := f.withRestarts(ctx, func() error { return f.program.enrollPod(ctx, f.t, pod) }); err != nil {
				return err
			}
			return f.withRestarts(ctx, func() error {
				f.processes[i] = f.program.run(f.t, pod)
				return awaitAnswer(ctx, pod, f.processes[i], fleetProbeInterval)
			})
		})
	}
	check(f.t, all.Wait())
	return time.Since(began)
}

// withRestarts runs a container until it succeeds. A controller under load turns some requests away.
func (f *fleet) withRestarts(ctx context.Context, container func() error) error {
	for restarts := 0; ; restarts++ {
		err := container()
		if err == nil {
			return nil
		}
		if restarts == maxRestarts || ctx.Err() != nil {
			return fmt.Errorf("after %d restarts: %w", restarts, err)
		}
		f.restarts.Add(1)
		time.Sleep(restartDelay)
	}
}

func (f *fleet) remove() {
	for i, pod := range f.pods {
		f.processes[i].Kill()
		check(f.t, pod.Remove())
	}
}
