//go:build !linux

package underlay

import (
	"net/netip"
)

// disconnect fails, so that each query gets a new socket: only Linux is known to give up the port.
func (*dnsSocket) disconnect() bool { return false }

func (*dnsSocket) reconnect(netip.AddrPort) bool { return false }
