package memory

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Limit is the budget's name among the limits in logs and metrics.
const Limit = "memory"

// ErrShed is why a flow ended that was reset to keep the budget.
var ErrShed = errors.New("reset to stay within the memory limit; raise the container's limit or GOMEMLIMIT")

const (
	// unlimited is a size that no process reaches, and that is safe to multiply by small numbers.
	unlimited = math.MaxInt64 >> 8
	// flowCost is the memory of an idle flow: its goroutines' stacks and its state.
	flowCost = 24 << 10
	// crowdedBelow is the budget for each flow under which flows get small socket buffers.
	crowdedBelow = 1 << 20
	// reviewInterval is how often sockets are measured while data moves.
	reviewInterval = 100 * time.Millisecond
	// heapLimitStep spaces out changes of the runtime's memory limit, each of which stops the world.
	heapLimitStep = 2 << 20
)

// Budget is the memory that all flows share: what they hold on the heap, and what the kernel holds in their sockets.
//
// Each flow has an Account. It may always hold a little, and borrows the rest from pools that are small enough to
// leave that little for a thousand flows in 256Mi. A flow that cannot borrow slows down. Only when the total is over
// the limit all the same does a review reset flows.
type Budget struct {
	limit int64
	shed  func()
	// leaveForSockets, if set, is told how much the sockets hold whenever that has changed by a step.
	leaveForSockets func(bytes int64)

	used      atomic.Int64
	flows     atomic.Int64
	borrowed  [pools]atomic.Int64
	reviewDue atomic.Bool

	mu       sync.Mutex // guards accounts and opened
	accounts map[*Account]struct{}
	opened   uint64

	reviewing      sync.Mutex // held during a review; guards leftForSockets
	leftForSockets int64
}

// NewBudget returns the process's budget, which comes from GOMEMLIMIT or else from the container's limit. shed is
// called, and must not block, for each flow that is reset to keep it.
func NewBudget(shed func()) *Budget {
	limit := processLimit()
	if limit >= unlimited {
		return Unlimited()
	}
	// The last tenth is for the heap of an idle sidecar, and for garbage.
	b := NewBudgetOf(limit/10*9, shed)
	b.leaveForSockets = func(bytes int64) { debug.SetMemoryLimit(max(limit-bytes, limit/4)) }
	return b
}

// NewBudgetOf is NewBudget with a given size.
func NewBudgetOf(bytes int64, shed func()) *Budget {
	return &Budget{limit: bytes, shed: shed, accounts: map[*Account]struct{}{}}
}

// Unlimited returns a budget that always has room.
func Unlimited() *Budget { return NewBudgetOf(unlimited, func() {}) }

// Used is what all flows hold now. Their sockets count as they were last measured.
func (b *Budget) Used() int64 { return b.used.Load() }

// Open starts a flow's account. reset must end the flow and free its memory, and is called with no lock held.
// A nil Budget is an unlimited one.
func (b *Budget) Open(reset func()) *Account {
	if b == nil {
		b = Unlimited()
	}
	a := &Account{budget: b, reset: reset}
	b.mu.Lock()
	b.opened++
	a.number = b.opened
	b.accounts[a] = struct{}{}
	b.mu.Unlock()
	b.flows.Add(1)
	b.charge(flowCost)
	return a
}

func (b *Budget) charge(bytes int64) {
	if b.used.Add(bytes) > b.limit {
		b.scheduleReview()
	}
}

func (b *Budget) scheduleReview() {
	if b.limit < unlimited && !b.reviewDue.Load() && !b.reviewDue.Swap(true) {
		time.AfterFunc(reviewInterval, b.review)
	}
}

// review measures the sockets, and resets flows while the total is over the limit. It runs again only while data
// moves or a socket holds some, so an idle process has no timer.
func (b *Budget) review() {
	b.reviewing.Lock()
	defer b.reviewing.Unlock()
	b.reviewDue.Store(false)
	b.mu.Lock()
	accounts := slices.AppendSeq(make([]*Account, 0, len(b.accounts)), maps.Keys(b.accounts))
	b.mu.Unlock()

	var sockets int64
	for _, a := range accounts {
		bytes, again := a.measure()
		sockets += bytes
		if again {
			b.scheduleReview()
		}
	}
	sockets -= sockets % heapLimitStep
	if sockets != b.leftForSockets && b.leaveForSockets != nil {
		b.leftForSockets = sockets
		b.leaveForSockets(sockets)
	}
	if b.Used() > b.limit {
		b.shedWorst(accounts)
	}
}

// shedWorst resets flows until the rest fit: first the stalled ones that hold the most, and then the newest.
func (b *Budget) shedWorst(accounts []*Account) {
	stalled := make(map[*Account]int64, len(accounts))
	for _, a := range accounts {
		stalled[a] = a.stalledBytes()
	}
	slices.SortFunc(accounts, func(x, y *Account) int {
		return cmp.Or(cmp.Compare(stalled[y], stalled[x]), cmp.Compare(y.number, x.number))
	})
	for _, a := range accounts {
		if b.Used() <= b.limit {
			return
		}
		a.Shed()
	}
}
