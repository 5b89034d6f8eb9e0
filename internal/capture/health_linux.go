package capture

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// health is what tproxy says about itself. It has a lock of its own, so that a probe never waits for the kernel.
type health struct {
	log      *slog.Logger
	onChange func() // may be nil

	mu sync.Mutex
	// unwritten is why the kernel does not have our rules, and blocked why a test connection fails although it has.
	unwritten, blocked *status.Problem
	status             status.Capture
}

func (h *health) blocker() *status.Problem {
	h.mu.Lock()
	defer h.mu.Unlock()
	return cmp.Or(h.unwritten, h.blocked)
}

func (h *health) report() status.Capture {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.status
}

func (h *health) setUnwritten(err error) { h.set(&h.unwritten, err) }

func (h *health) setBlocked(err error) { h.set(&h.blocked, err) }

func (h *health) set(problem **status.Problem, err error) {
	h.mu.Lock()
	changed := (*problem == nil) != (err == nil)
	*problem = status.Note(*problem, err)
	h.mu.Unlock()
	if changed && h.onChange != nil {
		h.onChange()
	}
}

func (h *health) countRepair() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status.Repairs++
}

// setInterfaces logs what is new.
func (h *health) setInterfaces(captured, warnings []string) {
	h.mu.Lock()
	before := h.status
	h.status.Interfaces, h.status.Warnings = captured, warnings
	h.mu.Unlock()
	if !slices.Equal(captured, before.Interfaces) {
		h.log.Info("captured interfaces changed", "interfaces", strings.Join(captured, ", "))
	}
	for _, warning := range warnings {
		if !slices.Contains(before.Warnings, warning) {
			h.log.Warn("capture is incomplete", "why", warning)
		}
	}
}
