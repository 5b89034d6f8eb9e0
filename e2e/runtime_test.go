//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

func TestAnIdleSidecarTunesGosRuntimeUnlessItsVariablesAreSet(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const processors, gcPercent = "go_sched_gomaxprocs_threads", "go_gc_gogc_percent"
		fixed, tuned := c.NewPod(t, harness.PodOptions{}), c.NewPod(t, harness.PodOptions{})
		fixed.Env["GOMAXPROCS"], fixed.Env["GOGC"] = "3", "70"
		fixed.Up(t)
		sidecar := tuned.Up(t)

		tuned.AwaitMetric(t, processors, 1)
		tuned.AwaitMetric(t, gcPercent, 50)
		harness.Eventually(t, "the timer slack", func() error {
			slack, err := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", sidecar.Pid()))
			if string(slack) != fmt.Sprintln(2*time.Millisecond.Nanoseconds()) {
				return fmt.Errorf("it is %q (%w)", slack, err)
			}
			return nil
		})
		if page := fixed.Scrape(t); page[processors] != 3 || page[gcPercent] != 70 {
			t.Errorf("the pod that started first has %v processors and a GOGC of %v", page[processors], page[gcPercent])
		}
	})
}
