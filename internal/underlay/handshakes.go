package underlay

import (
	"sync"
	"time"
)

// secondHandshakeAfter is how long a dial's first handshake runs alone. The second may reach another replica of an ingress.
const secondHandshakeAfter = 2 * time.Second

// handshakeTurns limits one dial to two TLS handshakes. Each costs the server a signature, so a server that is slow
// because many pods are starting would never catch up if they all kept starting over.
type handshakeTurns struct {
	mu    sync.Mutex
	taken int
	first time.Time
}

func (h *handshakeTurns) available() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.availableLocked()
}

func (h *handshakeTurns) availableLocked() bool {
	return h.taken == 0 || h.taken == 1 && time.Since(h.first) >= secondHandshakeAfter
}

// take reports whether the caller may begin a handshake.
func (h *handshakeTurns) take() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.availableLocked() {
		return false
	}
	h.taken++
	if h.taken == 1 {
		h.first = time.Now()
	}
	return true
}
