package main

import (
	"strings"
	"testing"
)

func TestZones(t *testing.T) {
	for text, want := range map[string]string{"ziti": "ziti", ".Agyn., *.corp.example": "agyn corp.example", "None": ""} {
		if zones, err := parseZones(text); err != nil || strings.Join(zones, " ") != want {
			t.Errorf("%q: got %q, %v", text, zones, err)
		}
	}
	for _, bad := range []string{".", "*", "a..b", "10.0.0.1", "ziti,none", "http://ziti"} {
		if zones, err := parseZones(bad); err == nil {
			t.Errorf("%q: got %q", bad, zones)
		}
	}
}
