package link

import "time"

const (
	// A circuit is a bulk transfer while it carries bulkBytes in each bulkWindow, which is 1 Mbit/s. What is over within
	// bulkAtLeast, as one large reply is on a fast line, holds nobody up and does not count.
	bulkBytes               = 128 << 10
	bulkWindow, bulkAtLeast = time.Second, 100 * time.Millisecond
	// busyFor is how long a link counts as busy after the last sign of a bulk transfer. It outlasts a bulkWindow.
	busyFor = 1500 * time.Millisecond
)

// bulkMeter counts a circuit's data, in both directions together.
type bulkMeter struct {
	since time.Time
	bytes int
	bulk  bool // the last whole measurement showed a bulk transfer
}

// add counts a payload, and reports whether that shows a bulk transfer.
func (m *bulkMeter) add(size int, now time.Time) (bulk bool) {
	m.bytes += size
	took := now.Sub(m.since)
	if took > bulkWindow {
		*m = bulkMeter{since: now, bytes: size}
	} else if bulk = m.bytes >= bulkBytes && took >= bulkAtLeast; bulk {
		*m = bulkMeter{since: now, bulk: true}
	}
	return bulk
}

// noteData counts a payload that the circuit has sent or received. The caller holds c.mu.
func (c *Circuit) noteData(size int, now time.Time) {
	if !c.meter.add(size, now) {
		c.noteSmall(size, now)
		return
	}
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.After(l.busyUntil) {
		l.crowded.Notify()
	}
	l.busyUntil, l.busyWith = now.Add(busyFor), c.service
}

// addCircuit expects the caller to hold mu.
func (l *Link) addCircuit(c *Circuit, service string) {
	c.service, l.circuits[c.connID] = service, c
	l.byService[service]++
}

func (l *Link) forget(c *Circuit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.circuits[c.connID] == c {
		delete(l.circuits, c.connID)
		if l.byService[c.service]--; l.byService[c.service] <= 0 {
			delete(l.byService, c.service)
		}
	}
	if l.retired {
		l.work.Send()
	}
}

// Busy reports whether the link carries a bulk transfer.
func (l *Link) Busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.busyUntil)
}

// Circuits counts the link's circuits, including those that are being dialled or closed.
func (l *Link) Circuits() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.circuits)
}

// Crowding says how much a new circuit would delay those of a link, or be delayed by them. Less is better.
type Crowding int

// The degrees of crowding. A circuit is behind a bulk transfer, and beside any other circuit.
const (
	BesideItsService Crowding = iota // better than Alone, because the circuits of a link share their writes
	Alone
	BehindItsService // a second download should join the first, rather than delay another service
	BesideAnother
	BehindAnother
)

// Crowding returns what a new circuit of a service would meet on the link.
func (l *Link) Crowding(service string) Crowding {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch busy := time.Now().Before(l.busyUntil); {
	case busy && l.busyWith == service:
		return BehindItsService
	case busy:
		return BehindAnother
	case len(l.circuits) == 0:
		return Alone
	case len(l.circuits) == l.byService[service]:
		return BesideItsService
	}
	return BesideAnother
}
