package tunnel

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

const (
	// poolSize bounds a pool's circuits that are in use, and also those that are idle.
	poolSize = 32
	// poolIdle is how long a circuit waits for its next use. It is short, because the host's drain waits for it.
	poolIdle = 10 * time.Second
	// hangUpTimeout bounds the wait for the far side to confirm the end of a circuit.
	hangUpTimeout = 2 * time.Second
)

// circuitPool keeps the circuits of the sidecar's own DNS queries open between them, since each dial costs the
// controller work. A circuit carries one query at a time. The zero value is ready.
type circuitPool struct {
	init  sync.Once
	inUse chan struct{} // has a token for each query under way

	mu   sync.Mutex
	idle []*idleCircuit // the most recently used is last
}

// circuitKey is equal for circuits that lead to the same place.
type circuitKey struct {
	service             service.Key
	appData, terminator string
}

type idleCircuit struct {
	key     circuitKey
	circuit relay.Circuit
	expiry  *time.Timer
}

// onCircuit calls exchange with a circuit to svc, which is aborted when ctx ends. If a circuit from the pool fails, as
// when its server has hung up meanwhile, exchange is called again with a new one.
func (t *Tunnel) onCircuit(ctx context.Context, pool *circuitPool, svc *service.Service, dial service.Dial, exchange func(relay.Circuit) error) error {
	pool.init.Do(func() { pool.inUse = make(chan struct{}, poolSize) })
	select {
	case pool.inUse <- struct{}{}:
		defer func() { <-pool.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	key := circuitKey{svc.Key, string(dial.AppData), dial.Terminator}
	if circuit := pool.take(key); circuit != nil {
		if err := pool.use(ctx, key, circuit, exchange); err == nil || ctx.Err() != nil {
			return err
		}
	}
	circuit, err := t.networkOf(svc).Dial(ctx, svc, dial, 0)
	if err != nil {
		return err
	}
	return pool.use(ctx, key, circuit, exchange)
}

func (p *circuitPool) use(ctx context.Context, key circuitKey, circuit relay.Circuit, exchange func(relay.Circuit) error) error {
	keep := context.AfterFunc(ctx, circuit.Abort)
	err := exchange(circuit)
	aborted := !keep()
	switch {
	case err != nil && aborted:
		return ctx.Err()
	case err != nil:
		circuit.Abort()
	case !aborted:
		p.put(key, circuit)
	}
	return err
}

func (p *circuitPool) take(key circuitKey) relay.Circuit {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, idle := range slices.Backward(p.idle) {
		if idle.key == key && idle.expiry.Stop() {
			p.idle = slices.Delete(p.idle, i, i+1)
			return idle.circuit
		}
	}
	return nil
}

func (p *circuitPool) put(key circuitKey, circuit relay.Circuit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) >= poolSize {
		if oldest := p.idle[0].expiry; oldest.Stop() {
			oldest.Reset(0)
		}
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	idle := &idleCircuit{key: key, circuit: circuit}
	idle.expiry = time.AfterFunc(poolIdle, func() { p.expire(idle) })
	p.idle = append(p.idle, idle)
}

func (p *circuitPool) expire(idle *idleCircuit) {
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(other *idleCircuit) bool { return other == idle })
	p.mu.Unlock()
	hangUp(idle.circuit)
}

// hangUp ends one of the sidecar's own circuits, on which nothing is under way. It aborts one that does not close in time.
func hangUp(circuit relay.Circuit) {
	defer time.AfterFunc(hangUpTimeout, circuit.Abort).Stop()
	_ = circuit.Close()
}
