package main

import (
	"net/netip"

	"github.com/ziti-sidecar/ziti-sidecar/internal/capture"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// captureSettings say which traffic the kernel hands to the sidecar.
type captureSettings struct {
	pool netip.Prefix
}

func (s *settings) captureTable() []setting {
	return []setting{
		{group: captureGroup, name: "pool", short: "d", compatNames: []string{"dnsSvcIpRange"}, value: parsed(&s.pool, "CIDR", parsePool),
			usage: "addresses for intercepted names; 100.64.0.0/10, or with listen 127.64.0.0/10"},
	}
}

func (s *settings) captureConfig() capture.Config {
	return capture.Config{Transparent: s.mode == tunnel.Transparent, Pool: s.pool, Persist: s.inPod(), Log: s.log}
}
