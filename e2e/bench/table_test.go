//go:build linux

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
)

// figure is something that is measured.
type figure struct {
	name, unit string
	// rate is set where more is better.
	rate bool
}

// table holds the samples of each figure, in one or two columns.
type table struct {
	figures []figure
	columns []string
	samples map[cell][]float64
}

type cell struct {
	figure
	column string
}

// recorder takes the samples of one column.
type recorder func(f figure, value float64)

func (tb *table) column(name string) recorder {
	if tb.samples == nil {
		tb.samples = map[cell][]float64{}
	}
	if !slices.Contains(tb.columns, name) {
		tb.columns = append(tb.columns, name)
	}
	return func(f figure, value float64) {
		if !slices.Contains(tb.figures, f) {
			tb.figures = append(tb.figures, f)
		}
		tb.samples[cell{f, name}] = append(tb.samples[cell{f, name}], value)
	}
}

// text writes the medians. With two columns it adds, under ratio, how many times worse the second is than the first.
func (tb *table) text(ratio string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "\nfigure\tunit\t", strings.Join(tb.columns, "\t"))
	if len(tb.columns) == 2 {
		fmt.Fprint(w, "\t", ratio)
	}
	for _, f := range tb.figures {
		fmt.Fprintf(w, "\n%s\t%s", f.name, f.unit)
		var medians []float64
		for i, column := range tb.columns {
			medians = append(medians, median(tb.samples[cell{f, column}]))
			fmt.Fprintf(w, "\t%s", formatMedian(medians[i]))
		}
		if f.rate {
			slices.Reverse(medians)
		}
		if len(medians) == 2 && min(medians[0], medians[1]) > 0 {
			fmt.Fprintf(w, "\t%.2f", medians[1]/medians[0])
		}
	}
	_ = w.Flush() // into memory
	return text.String()
}

// formatMedian gives a small value, such as the CPU seconds for a GB, a second decimal.
func formatMedian(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.1f", value)
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func TestTheTableGivesMediansAndTheirRatio(t *testing.T) {
	var tb table
	ours, theirs := tb.column("ours"), tb.column("theirs")
	cost, speed := figure{name: "cost", unit: "s"}, figure{name: "speed", unit: "/s", rate: true}
	for _, value := range []float64{100, 1, 2} {
		ours(cost, value)
	}
	theirs(cost, 4)
	theirs(cost, 8)
	ours(speed, 10)
	theirs(speed, 5)
	const want = "figure unit ours theirs better cost s 2.00 6.00 3.00 speed /s 10.0 5.00 2.00"
	if got := strings.Join(strings.Fields(tb.text("better")), " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
