//go:build !linux

package capture

import (
	"errors"
	"net/netip"
)

// sourceAddrs cannot be had here, so a source address must be local already.
type sourceAddrs struct{}

func (sourceAddrs) add(netip.Addr, string) (func(), error) { return func() {}, nil }

func (sourceAddrs) close() error { return nil }

func openTproxy(Config, *intake, *sourceAddrs) (backend, error) { return nil, CheckPrivileges() }

// CheckPrivileges reports why tproxy cannot work here.
func CheckPrivileges() error { return unavailable(errors.New("it needs Linux")) }

// Installed reports whether the kernel has a sidecar's rules, which only Linux can.
func Installed() (bool, error) { return false, nil }

func listDevices() []device { return nil }
