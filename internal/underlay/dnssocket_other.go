//go:build !linux

package underlay

import (
	"net"
	"net/netip"
)

// disconnect fails, so that each query gets a new socket: only Linux is known to give up the port.
func disconnect(*net.UDPConn) bool { return false }

func reconnect(*net.UDPConn, netip.AddrPort) bool { return false }
