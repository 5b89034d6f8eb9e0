package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// `ziti tunnel` has no health port, so several of its commands may share a machine. All but the first find the default
// port taken. Each of those serves health on a free loopback port, and tells that port to whoever connects to a Unix
// socket with a well-known name. `wait` and `status` look there, so that they never speak for the wrong sidecar in silence.

const (
	// maxOtherSidecars is the number of well-known names.
	maxOtherSidecars = 32
	// announceTimeout bounds the reading of one sidecar's port.
	announceTimeout = time.Second
)

// announcementName is abstract on Linux, and so belongs to the network namespace as the health port does.
func announcementName(slot int) string {
	name := fmt.Sprint("ziti-sidecar.health.", slot)
	if runtime.GOOS == "linux" {
		return "@" + name
	}
	return filepath.Join(os.TempDir(), name)
}

// listenAsOtherSidecar opens a health port for a sidecar that found the default one taken, and announces it until ctx ends.
func listenAsOtherSidecar(ctx context.Context) (net.Listener, error) {
	health, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	for slot := range maxOtherSidecars {
		var announcer net.Listener
		announcer, err = listenUnix(announcementName(slot))
		if err == nil {
			context.AfterFunc(ctx, func() { _ = announcer.Close() })
			go announce(announcer, health.Addr().String())
			return health, nil
		}
	}
	return nil, errors.Join(err, health.Close())
}

// listenUnix replaces the file that a killed process has left behind.
func listenUnix(name string) (net.Listener, error) {
	conn, err := net.Dial("unix", name)
	if err == nil {
		_ = conn.Close()
	} else if name[0] != '@' && errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(name)
	}
	return net.Listen("unix", name)
}

func announce(listener net.Listener, address string) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(announceTimeout) // out of descriptors
			continue
		}
		_, _ = io.WriteString(conn, address)
		_ = conn.Close()
	}
}

// otherSidecars returns the health addresses of the sidecars that found the default port taken, and warns of each.
// It returns none if --health-addr says which sidecar is meant.
func (s *settings) otherSidecars() (addresses []string) {
	if s.given("health-addr") {
		return nil
	}
	for slot := range maxOtherSidecars {
		conn, err := net.DialTimeout("unix", announcementName(slot), announceTimeout)
		if err != nil {
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(announceTimeout))
		text, _ := io.ReadAll(io.LimitReader(conn, 64))
		_ = conn.Close()
		addr, err := netip.ParseAddrPort(string(text))
		if err == nil && addr.Addr().IsLoopback() {
			addresses = append(addresses, addr.String())
			fmt.Fprintf(s.stderr, "warning: several sidecars were started with the health port %s, and only the first has it; ask the other with --health-addr %s\n", s.healthAddr, addr)
		}
	}
	return addresses
}

// runWaitForAll is wait. When it cannot know which sidecar is meant, all of them must be ready.
func runWaitForAll(ctx context.Context, s *settings) error {
	deadline, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for _, address := range s.otherSidecars() {
		other := *s
		other.healthAddr = address
		other.defineFlags() // no targets and no command
		if err := runWait(deadline, &other); err != nil {
			return fmt.Errorf("on %s: %w", address, err)
		}
	}
	return runWait(deadline, s)
}
