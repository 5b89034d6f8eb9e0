package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

const (
	// lockName is an abstract socket: it belongs to the network namespace, as the rules do, and dies with its process.
	lockName = "@ziti-sidecar/capture"
	// proofTimeout is spent only on failure. It is long because a starting pod may be starved of CPU.
	proofTimeout = 5 * time.Second
	proofPort    = 9
)

// tproxy captures the pool and literal addresses. Capture.mu guards it.
type tproxy struct {
	config   Config
	intake   *intake
	firewall firewall
	routing  *routing
	sockets  []io.Closer

	proofAddr netip.AddrPort
	proved    chan struct{}

	applied []route.Rule
	inSync  bool // whether the kernel is known to have applied
}

// tproxySocket is a socket that the rules deliver to.
type tproxySocket struct {
	protocol service.Protocol
	addr     netip.AddrPort
}

func openTproxy(config Config, in *intake) (backend, error) {
	config.Pool = config.Pool.Masked()
	if !config.Pool.Addr().Is4() {
		return nil, fault.New(fault.BadConfig, "the pool %s is not an IPv4 range", config.Pool).WithCheck("--pool")
	}
	t := &tproxy{
		config:    config,
		intake:    in,
		proofAddr: netip.AddrPortFrom(config.Pool.Addr(), proofPort),
		proved:    make(chan struct{}, 1),
	}
	inherited, err := t.claim()
	if err != nil {
		t.release()
		return nil, err
	}
	if err := t.install(); err != nil {
		if !inherited || !config.Persist { // else what an earlier run left goes on failing closed
			_ = t.remove() // what could not be installed cannot be removed either
		}
		t.release()
		return nil, unavailable(err)
	}
	return t, nil
}

// claim makes this process the owner of the rules, and reports whether an earlier run left some.
func (t *tproxy) claim() (inherited bool, err error) {
	if inherited, err = t.firewall.installed(); err != nil {
		return false, unavailable(err)
	}
	lock, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: lockName})
	if errors.Is(err, syscall.EADDRINUSE) {
		return false, fault.New(fault.PortInUse, "another sidecar is capturing in this network namespace: %w", err).
			WithCheck("stop it, or give one sidecar all the identities with --identity-dir")
	} else if err != nil {
		return false, unavailable(err)
	}
	t.sockets = append(t.sockets, lock)
	if t.routing, err = openRouting(t.config.Pool); err != nil {
		return false, unavailable(err)
	}
	return inherited, nil
}

func (t *tproxy) install() error {
	var targets []tproxySocket
	for _, loopback := range t.routing.loopbacks {
		more, err := t.listen(loopback)
		if err != nil {
			return err
		}
		targets = append(targets, more...)
	}
	if err := t.routing.install(); err != nil {
		return err
	}
	if err := t.firewall.install(t.config.Pool, targets); err != nil {
		return err
	}
	if err := t.prove(); err != nil {
		return fmt.Errorf("a test connection to %s did not come through: %w", t.proofAddr, err)
	}
	return nil
}

func (t *tproxy) listen(loopback netip.Addr) ([]tproxySocket, error) {
	anyPort := netip.AddrPortFrom(loopback, 0)
	listener, err := listenTransparentTCP(anyPort)
	if err != nil {
		return nil, err
	}
	t.sockets = append(t.sockets, listener)
	conn, err := listenTransparentUDP(anyPort)
	if err != nil {
		return nil, err
	}
	t.sockets = append(t.sockets, conn)

	var unpinned service.Key
	t.intake.serveTCP(listener, unpinned, t.stream)
	t.intake.serveUDP(conn, unpinned, newTransparentUDP(t.intake))
	return []tproxySocket{
		{service.TCP, tcpAddrPort(listener.Addr())},
		{service.UDP, unmapped(conn.LocalAddr().(*net.UDPAddr).AddrPort())},
	}, nil
}

func (t *tproxy) stream(conn *net.TCPConn, arrival route.Arrival) {
	switch {
	case arrival.Dst == t.proofAddr:
		select {
		case t.proved <- struct{}{}:
		default:
		}
		conn.Close()
	case arrival.Dst.Addr().IsLoopback(): // made to the listener itself, and not captured
		conn.Close()
	default:
		t.intake.handler.Stream(conn, arrival)
	}
}

// prove connects as an application would.
func (t *tproxy) prove() error {
	ctx, cancel := context.WithTimeout(context.Background(), proofTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, t.proofAddr)
	if err == nil {
		defer conn.Close()
	} else if !errors.Is(err, syscall.ECONNRESET) { // stream's reset may overtake the end of the dial
		return err
	}
	select {
	case <-t.proved:
		return nil
	case <-ctx.Done():
		return errors.New("something else took it")
	}
}

func (t *tproxy) apply(rules []route.Rule) error {
	if t.inSync && slices.EqualFunc(rules, t.applied, sameRule) {
		return nil
	}
	sets, err := compile(rules)
	if err != nil {
		return err
	}
	t.inSync = false
	changed, err := t.firewall.setLiterals(sets)
	if err == nil && changed {
		err = t.routing.reach(rules)
	}
	if err != nil {
		return fmt.Errorf("capture: %w", err)
	}
	t.applied, t.inSync = slices.Clone(rules), true
	return nil
}

func sameRule(a, b route.Rule) bool {
	return a.Prefix == b.Prefix && a.Protocol == b.Protocol && a.Ports == b.Ports && slices.Equal(a.Sources, b.Sources)
}

func (t *tproxy) close(keepRules bool) error {
	defer t.release()
	if keepRules {
		return nil
	}
	return t.remove()
}

// remove takes the routes first: without the firewall, they would deliver to the machine's own listeners.
func (t *tproxy) remove() error {
	return errors.Join(t.routing.remove(), t.firewall.remove())
}

// release closes the lock last.
func (t *tproxy) release() {
	t.firewall.close()
	if t.routing != nil {
		t.routing.close()
	}
	for _, socket := range slices.Backward(t.sockets) {
		socket.Close()
	}
}

// CheckPrivileges reports why tproxy cannot work here, as far as that shows without changing anything.
func CheckPrivileges() error {
	if _, err := Installed(); err != nil {
		return err
	}
	listener, err := listenTransparentTCP(netip.AddrPortFrom(loopback4(), 0))
	if err != nil {
		return unavailable(err)
	}
	return listener.Close()
}

// Installed reports whether the kernel has the rules of a sidecar, running or not. It needs NET_ADMIN.
func Installed() (bool, error) {
	var f firewall
	defer f.close()
	installed, err := f.installed()
	if err != nil {
		return false, unavailable(err)
	}
	return installed, nil
}
