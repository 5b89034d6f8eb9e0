package overlay

import (
	"bytes"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/michaelquigley/pfxlog"

	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay/control"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

func TestAServiceThatAShiftingListSkipsIsKeptOnce(t *testing.T) {
	c := newCatalog(Config{}, nil, nil, nil, nil)
	for i, step := range []struct {
		listed string
		steady bool
		want   int
	}{
		{"a b c", true, 3},
		{"a c", false, 3},
		{"a b c", false, 3},
		{"a c", false, 3},
		{"a c", false, 2},
		{"a", true, 1},
	} {
		var listed []control.Service
		for id := range strings.FieldsSeq(step.listed) {
			listed = append(listed, control.Service{ID: id, Name: id})
		}
		services := slices.Collect(maps.Values(c.parse(listed, service.Identity{}, step.steady)))
		c.list.Store(&serviceList{services: services})
		if len(services) != step.want {
			t.Errorf("step %d: %d services, want %d", i, len(services), step.want)
		}
	}
}

func TestTheSDKsLogLosesItsFieldsAndItsDebugLines(t *testing.T) {
	var out bytes.Buffer
	RouteSDKLogs(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	pfxlog.Logger().WithField("token", "s3cret").Error("something failed")
	pfxlog.Logger().Debug("using api session token s3cret")
	if !strings.Contains(out.String(), "something failed") || strings.Contains(out.String(), "s3cret") {
		t.Errorf("logged: %s", &out)
	}
}
