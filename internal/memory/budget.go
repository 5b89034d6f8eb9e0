package memory

// Limit is the budget's name among the limits in logs and metrics.
const Limit = "memory"

// Budget is the memory that all flows share.
type Budget struct {
	shed func()
}

// NewBudget returns the process's budget. shed is called, and must not block, for each flow that is reset to keep it.
func NewBudget(shed func()) *Budget { return &Budget{shed: shed} }
