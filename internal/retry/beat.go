package retry

import (
	"math/rand/v2"
	"time"
)

// Beat is the interval at which an idle process wakes. It is just under the 5 s after which a controller closes
// an idle connection, so the default poll of the services fits.
const Beat = 4400 * time.Millisecond

// beatOffset keeps the pods of a fleet from polling in step.
var beatOffset = rand.N(Beat)

// OnBeat shortens a pause of a Beat or more, so that it ends on a beat. Each wake of Go's runtime costs several
// context switches, so whatever runs at intervals in an idle pod should share one.
func OnBeat(pause time.Duration) time.Duration {
	if pause < Beat {
		return pause
	}
	return pause - sinceBeat(time.Now().Add(pause))
}

// UntilBeat is the time until the next beat.
func UntilBeat() time.Duration { return OnBeat(Beat) }

func sinceBeat(t time.Time) time.Duration { return (time.Duration(t.UnixNano()) + beatOffset) % Beat }
