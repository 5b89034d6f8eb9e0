package memory

import "testing"

func TestOnlyManyCollectionsInOneBeatWidenTheHeap(t *testing.T) {
	var p policy
	for range 3 {
		p.burstEnded(20)
		for range busyCollections {
			if percent, changed := p.collected(2 << 20); changed {
				t.Fatalf("a light load got %d%%", percent)
			}
		}
	}
	for _, step := range []struct {
		live    uint64
		percent int
		changed bool
	}{
		{2 << 20, 600, true},
		{3 << 20, 600, false},
		{12 << 20, 200, true},
		{500 << 20, 100, true},
	} {
		if percent, changed := p.collected(step.live); percent != step.percent || changed != step.changed {
			t.Errorf("%+v: got %d, %t", step, percent, changed)
		}
	}
}

func TestMemoryIsGivenBackOnceAfterABurst(t *testing.T) {
	var p policy
	if p.burstEnded(20) {
		t.Error("an idle process was collected")
	}
	for range 2 * busyCollections {
		p.collected(1 << 20)
	}
	if p.burstEnded(20) {
		t.Error("collected during the burst")
	}
	if !p.burstEnded(20) || p.burstEnded(20) {
		t.Error("want one release after the burst")
	}
}

func TestMemoryIsGivenBackWhenIdleFlowsEnd(t *testing.T) {
	var p policy
	if p.burstEnded(20_000) || p.burstEnded(15_000) {
		t.Error("released while the flows were open")
	}
	if !p.burstEnded(20) || p.burstEnded(20) {
		t.Error("want one release after the flows ended")
	}
}
