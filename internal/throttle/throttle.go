// Package throttle spaces out log lines that an application or a peer can cause at any rate.
package throttle

import (
	"sync"
	"time"
)

// Interval is the least time between two lines on one subject.
const Interval = 5 * time.Second

// Log limits each subject by itself, so that a frequent one hides no other. Subjects must be few. The zero value is
// ready, and safe for concurrent use.
type Log[Subject comparable] struct {
	mu   sync.Mutex
	last map[Subject]time.Time
}

// Due reports whether to log a line on subject now.
func (l *Log[Subject]) Due(subject Subject) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.last[subject]) < Interval {
		return false
	}
	if l.last == nil {
		l.last = map[Subject]time.Time{}
	}
	l.last[subject] = time.Now()
	return true
}
