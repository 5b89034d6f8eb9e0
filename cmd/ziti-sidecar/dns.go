package main

import (
	"cmp"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// dnsSettings say where the sidecar serves DNS, and how it answers.
type dnsSettings struct {
	dnsAddr      netip.AddrPort
	unanswerable dnsproxy.Unanswerable
}

func (s *settings) dnsTable() []setting {
	return []setting{
		{group: captureGroup, name: "dns-addr", initial: "127.0.0.1:53", value: parsed(&s.dnsAddr, "IP:PORT", parseDNSAddr),
			usage: "where to serve DNS, or off"},
		{group: captureGroup, name: "dns-unanswerable", compatNames: []string{"dnsUnanswerable"}, initial: "servfail", value: unanswerable(&s.unanswerable),
			usage: "the answer when no upstream replies"},
	}
}

func (c *sidecar) dnsConfig() dnsproxy.Config {
	config := dnsproxy.Config{
		Addr: c.dnsAddr, Lookup: c.tunnel.Lookup, Settled: c.tunnel.Settled(), Unanswerable: c.unanswerable, Log: c.log,
		Observe: func(source dnsproxy.Source, rcode int) {
			if source == dnsproxy.SourceLimited {
				c.metrics.Limited("dns")
			}
			c.metrics.Queried(source.String(), cmp.Or(dns.RcodeToString[rcode], "none"))
		},
	}
	if len(c.dialer.Upstreams()) > 0 {
		config.Exchange = c.dialer.Exchange
	} else {
		c.log.Warn("no DNS upstream: only intercepted names will resolve", "check", "set WORKLOAD_DNS_UPSTREAM")
	}
	return config
}

func (s *settings) nameConfig(*underlay.Dialer) tunnel.NameConfig { return tunnel.NameConfig{} }
