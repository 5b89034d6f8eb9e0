package link

import (
	"fmt"
	"time"

	"github.com/openziti/channel/v4"
)

const (
	// keepAlive is how long a silent link goes unchecked, which also keeps NAT entries on its path alive.
	keepAlive = 15 * time.Second
	// beat is the step in which silence is counted. Counting steps, not time, spares a link whose process was paused.
	beat = 250 * time.Millisecond
	// stallAfter is the silence, beyond a few round trips, after which new dials should go elsewhere.
	stallAfter = 500 * time.Millisecond
	// deadAfter is the silence that breaks the link's circuits. It is under the 30 s after which a peer that has
	// finished sending abandons its unacknowledged data without a word.
	deadAfter = 20 * time.Second
)

// watcher is the state of the goroutine that watches for silence.
type watcher struct{}

func newPing() *channel.Message { return channel.NewMessage(channel.ContentTypeLatencyType, nil) }

// watch pings the router when something that we sent got no answer, and when the link has been idle.
func (l *Link) watch() {
	for {
		heard := l.heard.Load()
		select {
		case <-l.done:
			return
		case <-time.After(keepAlive):
		case <-l.spoke:
			heard = l.heard.Load()
			if !l.pause() {
				return
			}
		}
		if l.heard.Load() == heard && !l.ping() {
			return
		}
	}
}

// ping reports whether the router answered. If it did not, the link has ended.
func (l *Link) ping() bool {
	heard := l.heard.Load()
	l.send(newPing())
	for silence := beat; l.pause(); silence += beat {
		alive := l.heard.Load() != heard
		l.setStalled(!alive && silence >= stallAfter+4*l.rtt)
		if alive {
			select {
			case <-l.spoke: // by the ping itself
			default:
			}
			return true
		}
		if silence >= deadAfter {
			l.fail(fmt.Errorf("no answer for %s", deadAfter))
		}
	}
	return false
}

func (l *Link) stalls() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stall
}

func (l *Link) setStalled(stalled bool) {
	if stalled == l.Stalled() {
		return
	}
	l.mu.Lock()
	if stalled {
		close(l.stall)
	} else {
		l.stall = make(chan struct{})
	}
	l.mu.Unlock()
	l.changed()
}

func (l *Link) pause() bool {
	select {
	case <-l.done:
		return false
	case <-time.After(beat):
		return true
	}
}
