package sidecar

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

func TestTheProcessorsFollowTheLoad(t *testing.T) {
	for name, c := range map[string]struct {
		cores []float64 // in use, beat by beat
		want  []bool    // each call of useAll
	}{
		"a light load stays on one":         {[]float64{0, 0.6, 0.79, 0.1}, []bool{false}},
		"a full core gets all":              {[]float64{0.1, 1, 3, 3}, []bool{false, true}},
		"a load near the limit settles":     {[]float64{0.9, 0.7, 0.9, 0.6}, []bool{false, true}},
		"they are given back after a burst": {[]float64{1, 3, 0.1, 1}, []bool{false, true, false, true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(retry.UntilBeat())
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(c.cores))*retry.Beat+time.Second)
				defer cancel()
				var got []bool
				began := time.Now()
				followLoad(ctx, func() (used time.Duration) {
					for _, cores := range c.cores[:time.Since(began)/retry.Beat] {
						used += time.Duration(cores * float64(retry.Beat))
					}
					return used
				}, func(all bool) { got = append(got, all) })
				if !slices.Equal(got, c.want) {
					t.Errorf("got %v, want %v", got, c.want)
				}
			})
		})
	}
}
