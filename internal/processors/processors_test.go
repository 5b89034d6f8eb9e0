package processors

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheCountFollowsTheLoad(t *testing.T) {
	for name, c := range map[string]struct {
		most   int
		demand []float64 // the cores that the load would use, second by second
		want   []int     // each change
	}{
		"a light load stays on one":         {8, []float64{0, 0.5, 0.79, 0.1}, nil},
		"a heavy load gets all":             {6, []float64{9, 9, 9, 9, 9}, []int{2, 4, 6}},
		"a steady load settles":             {8, []float64{0.9, 0.9, 0.9, 0.9}, []int{2}},
		"they are given back after a burst": {6, []float64{9, 9, 9, 0, 0, 0, 0}, []int{2, 4, 6, 3, 2, 1}},
		"one core is never exceeded":        {1, []float64{9, 9}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(c.demand))*measureEvery+measureEvery/2)
				defer cancel()
				var changes []int
				var used time.Duration
				count, counted, began := 1, 0, time.Now()
				follow(ctx, c.most, func() time.Duration {
					for ; counted < int(time.Since(began)/measureEvery); counted++ {
						used += time.Duration(min(c.demand[counted], float64(count)) * float64(measureEvery))
					}
					return used
				}, func(next int) { count, changes = next, append(changes, next) })
				if !slices.Equal(changes, c.want) {
					t.Errorf("the count went to %v, want %v", changes, c.want)
				}
			})
		})
	}
}

func TestTheVariableWins(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for variable, want := range map[string]int{"3": 3, "": 1} {
		runtime.GOMAXPROCS(3)
		t.Setenv("GOMAXPROCS", variable)
		FollowLoad(ended, slog.New(slog.DiscardHandler))
		if got := runtime.GOMAXPROCS(0); got != want {
			t.Errorf("with GOMAXPROCS=%q there are %d processors, want %d", variable, got, want)
		}
	}
}
