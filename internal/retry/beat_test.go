package retry

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesEndOnOneBeatAndNeverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(UntilBeat())
		beat := time.Now()
		for _, pause := range []time.Duration{Beat, 5 * time.Second, time.Minute, 7 * time.Second} {
			time.Sleep(123 * time.Millisecond)
			got := OnBeat(pause)
			time.Sleep(got)
			if got <= pause-Beat || got > pause || time.Since(beat)%Beat != 0 {
				t.Errorf("%s became %s, and ended %s after a beat", pause, got, time.Since(beat)%Beat)
			}
		}
		for _, pause := range []time.Duration{-time.Second, 0, Beat - 1} {
			if got := OnBeat(pause); got != pause {
				t.Errorf("%s, which is under a beat, became %s", pause, got)
			}
		}
	})
}
