//go:build linux

package harness

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// Scraped is a page of metrics, by series as it is written there: `name` or `name{label="value"}`.
type Scraped map[string]float64

// Scrape reads the sidecar's /metrics.
func (p *Pod) Scrape(t testing.TB) Scraped {
	t.Helper()
	page, err := p.scrape()
	must(t, err)
	return page
}

func (p *Pod) scrape() (Scraped, error) {
	status, body, err := p.Probe("/metrics")
	if err != nil {
		return nil, fmt.Errorf("/metrics: %w", err)
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("/metrics: status %d", status)
	}
	page := Scraped{}
	for line := range strings.Lines(body) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			page[line[:at]], err = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			if err != nil {
				return nil, err
			}
		}
	}
	return page, nil
}

// Value fails the test unless the series is there.
func (s Scraped) Value(t testing.TB, series string) float64 {
	t.Helper()
	value, err := s.value(series)
	must(t, err)
	return value
}

func (s Scraped) value(series string) (float64, error) {
	value, found := s[series]
	if !found {
		return 0, fmt.Errorf("/metrics has no %s", series)
	}
	return value, nil
}

// Metric returns the value of one series. One that is absent is an error.
func (p *Pod) Metric(series string) (float64, error) {
	page, err := p.scrape()
	if err != nil {
		return 0, err
	}
	return page.value(series)
}

// AwaitMetric waits until a series has a value.
func (p *Pod) AwaitMetric(t testing.TB, series string, want float64) {
	t.Helper()
	Eventually(t, series, func() error {
		got, err := p.Metric(series)
		if err == nil && got != want {
			err = fmt.Errorf("it is %g, want %g", got, want)
		}
		return err
	})
}
