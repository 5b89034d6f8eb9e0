package testnet

import (
	"sync"

	"github.com/openziti/channel/v4"
)

// backlog is how many bytes may wait in a queue before it drops what flow control will send again. It is a few windows,
// so that only a peer that has stopped reading meets it.
const backlog = 16 << 20

// queue hands messages to one consumer, in order.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting []*channel.Message
	size    int
	closed  bool
}

func newQueue() *queue {
	q := new(queue)
	q.changed.L = &q.mu
	return q
}

// put adds a message that must not be lost, however full the queue is.
func (q *queue) put(msg *channel.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(msg)
}

// offer adds a message unless the queue is full.
func (q *queue) offer(msg *channel.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size < backlog {
		q.add(msg)
	}
}

// push adds a message once there is room.
func (q *queue) push(msg *channel.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size >= backlog && !q.closed {
		q.changed.Wait()
	}
	q.add(msg)
}

func (q *queue) add(msg *channel.Message) {
	if !q.closed {
		q.waiting, q.size = append(q.waiting, msg), q.size+len(msg.Body)
		q.changed.Broadcast()
	}
}

// next waits for a message, and also says whether more are waiting. It returns nil once the queue is closed and empty.
func (q *queue) next() (msg *channel.Message, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) == 0 {
		if q.closed {
			return nil, false
		}
		q.changed.Wait()
	}
	msg, q.waiting[0] = q.waiting[0], nil
	q.waiting, q.size = q.waiting[1:], q.size-len(msg.Body)
	q.changed.Broadcast()
	return msg, len(q.waiting) > 0
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
