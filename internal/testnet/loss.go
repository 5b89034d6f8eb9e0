package testnet

import (
	"math/rand/v2"
	"sync"
)

// loss decides which messages a lossy network drops.
type loss struct {
	fraction float64

	mu      sync.Mutex
	random  *rand.Rand
	dropped int
}

// SetLoss makes the routers drop a fraction of payloads and acknowledgements, as a router under load does.
func (n *Network) SetLoss(fraction float64, seed uint64) {
	n.loss.Store(&loss{fraction: fraction, random: rand.New(rand.NewPCG(seed, 0))})
}

// Dropped counts the messages lost since SetLoss.
func (n *Network) Dropped() int {
	l := n.loss.Load()
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped
}

func (l *loss) drops() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.random.Float64() >= l.fraction {
		return false
	}
	l.dropped++
	return true
}
