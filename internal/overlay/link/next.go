package link

import "fmt"

// maxJoined is the most messages that NextJoined adds to the first.
const maxJoined = 16

// Next returns the peer's next message, which is valid and counts against the budget until the next call.
func (c *Circuit) Next() ([]byte, error) {
	for {
		c.lent.recycle()
		c.lent = nil // or an idle flow would hold it
		var err error
		c.lent, err = c.nextSealed()
		switch {
		case err != nil:
			return nil, err
		case c.unseal == nil && c.readKey == nil:
			return c.lent.data(), nil
		case c.lent == nil:
			continue
		case c.unseal == nil:
			c.unseal, err = newCipherStream(c.readKey, c.lent.data())
			c.readKey = nil
		default:
			var message []byte
			message, err = c.unseal.open(c.lent.bytes)
			if err == nil {
				return message, nil
			}
		}
		if err != nil {
			return nil, c.undecipherable(err)
		}
	}
}

func (c *Circuit) nextSealed() (*buffer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.returned()
	for c.in.ready.len() == 0 {
		c.settle()
		if c.in.end != nil {
			return nil, c.in.end
		}
		c.readable.Wait()
	}
	defer c.settle()
	return c.in.pop(), nil
}

// NextJoined is Next for a stream, whose messages need not stay apart. It adds the messages that are already waiting,
// so that a reader who has fallen behind catches up with fewer writes.
func (c *Circuit) NextJoined() ([]byte, error) {
	first, err := c.Next()
	if err != nil {
		return nil, err
	}
	var few [maxJoined]*buffer
	waiting, size := c.takeWaiting(few[:0], len(first))
	if len(waiting) == 0 {
		return first, nil
	}
	whole := newBuffer(size)
	joined := whole.data()[:0]
	joined = append(joined, first...)
	for _, b := range waiting {
		message := b.data()
		if c.unseal != nil {
			message, err = c.unseal.open(b.bytes)
		}
		if err != nil {
			return nil, c.undecipherable(err)
		}
		joined = append(joined, message...)
		b.recycle()
	}
	c.lent.recycle()
	c.lent = whole
	return joined, nil
}

// takeWaiting fills to with ready messages, as far as they and size stay within largeMessage, and returns their sum.
func (c *Circuit) takeWaiting(to []*buffer, size int) ([]*buffer, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(to) < cap(to) && c.in.ready.len() > 0 {
		next := c.in.ready.all()[0].size()
		if next == 0 || size+next > largeMessage {
			break
		}
		to, size = append(to, c.in.pop()), size+next
	}
	return to, size
}

func (c *Circuit) undecipherable(err error) error {
	c.Abort()
	return fmt.Errorf("end-to-end encryption: %w", err)
}
