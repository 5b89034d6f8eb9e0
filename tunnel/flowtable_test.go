package tunnel

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/throttle"
)

func TestOneKindOfFailureHidesNoOtherFromTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newFlowTable(1)
		f := &flowEntry{}
		if err := l.admit(f); err != nil {
			t.Fatal(err)
		}
		defer l.release(f)
		events := []struct {
			name   string
			logged func() bool
		}{
			{"a dial with no host", func() bool { return l.dialed(nil, fault.New(fault.NoHost, "nobody hosts it")) }},
			{"a dial with no router", func() bool { return l.dialed(nil, fault.New(fault.RouterUnreachable, "refused")) }},
			{"a flow that lost its router", func() bool { return l.aborted(f, fault.RouterUnreachable) }},
			{"a flow that lost its service", func() bool { return l.aborted(f, fault.NoService) }},
			{"the limit on flows", func() bool { return l.hitLimit("flows") }},
			{"the limit on names", func() bool { return l.hitLimit("names") }},
		}
		for _, step := range []struct {
			pause time.Duration
			want  bool
		}{{0, true}, {throttle.Interval - time.Millisecond, false}, {time.Millisecond, true}} {
			time.Sleep(step.pause)
			for _, event := range events {
				if got := event.logged(); got != step.want {
					t.Errorf("%s, %s later: logged %t, want %t", event.name, step.pause, got, step.want)
				}
			}
		}
	})
}
