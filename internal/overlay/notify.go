package overlay

import "sync"

// notifier tells any number of goroutines that something has changed. The zero value is ready.
type notifier struct {
	mu      sync.Mutex
	changed chan struct{}
}

// next returns a channel that is closed at the next change. To miss none, call it before reading the state.
func (n *notifier) next() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}

func (n *notifier) notify() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// nudge wakes one goroutine, now or the next time that it waits.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// clear forgets a nudge that has not been received, because the work that it asks for is about to start.
func (n nudge) clear() {
	select {
	case <-n:
	default:
	}
}
