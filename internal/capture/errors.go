package capture

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

// allowDiverted is the rule that lets captured packets through a pod's own firewall.
const allowDiverted = "iptables -I OUTPUT -m mark --mark 0x1040/0x1040 -j ACCEPT"

// BlockedAdvice says what to check when a connection does not reach capture although the rules are in place.
const BlockedAdvice = "a firewall in the pod must accept captured packets (`" + allowDiverted + "`) and all traffic on lo; " +
	"a service mesh must leave the pool and intercepted addresses out of its redirect"

var errTooManySources = fault.New(fault.LimitReached, "too many source addresses, or backends that are dialled from them, are in use")

// unavailable gives a reason to whatever keeps tproxy from working, unless it has one.
func unavailable(err error) error {
	if _, named := errors.AsType[*fault.Error](err); named {
		return err
	}
	reason := fault.KernelUnsupported
	if errors.Is(err, fs.ErrPermission) {
		reason = fault.NoNetAdmin
	}
	return fault.New(reason, "tproxy capture does not work here: %w", err).
		WithCheck("run as uid 0 with NET_ADMIN on a Linux kernel with nftables, or use --capture=listen")
}

// listenFault gives a reason to the failure of an ordinary socket.
func listenFault(err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fault.New(fault.PortInUse, "%w", err).
			WithCheck("the program that has this port gets the service's connections; bind it to one address instead of all, or use another --capture")
	case errors.Is(err, syscall.EACCES):
		return fault.New(fault.NoNetAdmin, "%w", err).
			WithCheck("a port below 1024 needs NET_BIND_SERVICE, or the sysctl net.ipv4.ip_unprivileged_port_start=0")
	}
	return err
}
