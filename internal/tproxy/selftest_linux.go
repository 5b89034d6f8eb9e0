package tproxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
	"github.com/ziti-sidecar/ziti-sidecar/internal/sockopt"
)

const (
	// testTimeout is spent only on failure. A test is tried several times, because a pod may be starved of CPU.
	testTimeout  = time.Second
	testAttempts = 3
	// testInterval is how soon a firewall is noticed whose changes the kernel does not announce, as with iptables-legacy.
	testInterval = 5 * time.Second
)

// TestAddr is where a test connection goes that needs no service: it is captured, and passed to no Handler. No name is
// given the pool's first address.
func (c *Capture) TestAddr() netip.AddrPort {
	const discardPort = 9
	return netip.AddrPortFrom(c.config.Pool.Addr(), discardPort)
}

// test connects as an application would, and fails unless the connection comes through to us.
func (c *Capture) test(ctx context.Context) (err error) {
	for range testAttempts {
		c.followOutputFirewall()
		err = c.connectOnce(ctx)
		if err == nil || fault.OutOfDescriptors(err) {
			return err
		}
	}
	return fault.New(fault.CaptureBlocked, "a test connection to %s did not come through: %w", c.TestAddr(), err).
		WithCheck("%s", BlockedAdvice)
}

func (c *Capture) connectOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	dst := c.TestAddr()
	arrived, forget := c.Expect(route.Arrival{Protocol: service.TCP, Dst: dst})
	defer forget()
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(ctx, "tcp", netip.AddrPort{}, dst)
	if err == nil {
		defer conn.Close()
	} else if !errors.Is(err, syscall.ECONNRESET) { // our reset may overtake the end of the dial
		return err
	}
	select {
	case <-arrived:
		return nil
	case <-ctx.Done():
		return errors.New("something else took it")
	}
}

// firewallDropsOutput reports whether another firewall drops the packets that we divert. It sends a datagram, since
// the kernel tells a UDP socket of a drop at once. The mark keeps the datagram off the route that followOutputFirewall
// adds, so it is routed as one to a literal address would be.
func (c *Capture) firewallDropsOutput() bool {
	dialer := net.Dialer{Control: sockopt.Control(sockopt.Mark(diverted &^ Mark))}
	conn, err := dialer.Dial("udp", c.TestAddr().String())
	if err != nil {
		return false
	}
	defer conn.Close()
	_, err = conn.Write(nil)
	return errors.Is(err, syscall.EPERM)
}

// followOutputFirewall gives the pool its own route for as long as another firewall drops what we divert.
func (c *Capture) followOutputFirewall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tableDamaged.Load() { // a test would say nothing, and its packets might leave the pod
		_ = c.sync()
	}
	filtered := c.firewallDropsOutput()
	if filtered != c.outputFiltered {
		c.outputFiltered = filtered
		c.Log.Debug("the pod's firewall changed", "dropsOutput", filtered)
		_ = c.sync() // which reports its own failure, and has it retried
	}
}

// keepTesting tests capture whenever another firewall has changed, and now and then, until ctx ends.
func (c *Capture) keepTesting(ctx context.Context) {
	for pause, last := testInterval, time.Now(); retry.Sleep(ctx, retry.OnBeat(pause), c.testDue); last = time.Now() {
		if !retry.Sleep(ctx, syncPause-time.Since(last), nil) {
			return
		}
		err := c.test(ctx)
		if ctx.Err() == nil && !fault.OutOfDescriptors(err) {
			c.setProblem(&c.blocked, err)
		}
		c.mu.Lock()
		c.checkDrops()
		c.mu.Unlock()
		pause = testInterval
		if err != nil {
			pause = retry.Quick
		}
	}
}
