package retry

import (
	"sync"
	"time"
)

// Demand records that someone is waiting: a flow, a lookup or the wait command. Whoever keeps waiting keeps calling
// Note. The zero value is ready, and safe for concurrent use.
type Demand struct {
	mu    sync.Mutex
	last  time.Time
	noted chan struct{} // closed at the next Note; nil while nobody listens
}

// Note says that someone is waiting now. It never blocks.
func (d *Demand) Note() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = time.Now()
	if d.noted != nil {
		close(d.noted)
		d.noted = nil
	}
}

// NotedSince reports whether Note has been called at or after t.
func (d *Demand) NotedSince(t time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.last.Before(t)
}

// Since returns a channel that is closed once Note has been called at or after t. That of a nil Demand never is.
func (d *Demand) Since(t time.Time) <-chan struct{} {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.last.Before(t) {
		already := make(chan struct{})
		close(already)
		return already
	}
	if d.noted == nil {
		d.noted = make(chan struct{})
	}
	return d.noted
}
