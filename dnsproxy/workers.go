package dnsproxy

import (
	"sync"
	"time"
)

// workerLife is how long a goroutine takes further tasks after its first, so that a quiet server keeps none.
const workerLife = time.Second

// starter runs a task on another goroutine, as sync.WaitGroup does.
type starter interface{ Go(task func()) }

// workers is a starter that uses a goroutine again. A new one spends a tenth of a forwarded query on growing its stack.
type workers struct {
	running *sync.WaitGroup
	next    chan func()     // unbuffered, so that a task goes only to a worker that is idle
	stop    <-chan struct{} // ends the idle workers
}

func (w *workers) Go(task func()) {
	select {
	case w.next <- task:
	default:
		w.running.Go(func() { w.work(task) })
	}
}

func (w *workers) work(task func()) {
	retire := time.NewTimer(workerLife)
	defer retire.Stop()
	for {
		task()
		select {
		case task = <-w.next:
		case <-retire.C:
			return
		case <-w.stop:
			return
		}
	}
}
