//go:build linux

package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

func TestMain(m *testing.M) { Main(m) }

// reach says how a TLS handshake from the pod ends: the name of the server's issuer, or how it failed.
func reach(pod *Pod, address string, wait time.Duration) string {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	conn, err := pod.DialContext(ctx, "tcp", address)
	if err == nil {
		defer conn.Close()
		err = tls.Client(conn, &tls.Config{ServerName: cluster.Controller(0).Host()}).HandshakeContext(ctx)
	}
	if unknown, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unknown.UnverifiedCertificates[0].Issuer.CommonName
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case errors.Is(err, io.EOF):
		return "closed"
	case os.IsTimeout(err):
		return "silent"
	}
	return fmt.Sprint(err)
}

func expectReach(t *testing.T, pod *Pod, address, want string) {
	t.Helper()
	wait := WaitTimeout
	if want == "silent" {
		wait = time.Second
	}
	if got := reach(pod, address, wait); got != want {
		t.Errorf("%s: %s, want %s", address, got, want)
	}
}

func TestPolicyAllowsOnlyTheHops(t *testing.T) {
	Run(t, Options{NeedsTestnet: "a known issuer"}, func(t *testing.T, c *Cluster) {
		pod, controller := c.NewPod(t, PodOptions{}), c.Address(cluster.Controller(0))
		for _, hop := range []cluster.Hop{cluster.Controller(0), cluster.Ingress(), cluster.Router(0)} {
			expectReach(t, pod, c.Address(hop), "testnet signer")
		}
		expectReach(t, pod, c.Serve(t, "198.51.100.20:443", Echo).String(), "refused")
		if count := c.RefusedAdvertisedDials(t); count != 0 {
			t.Errorf("%d refusals before any dial to the advertised port was refused", count)
		}
		must(t, pod.SetEnrolling(false))
		expectReach(t, pod, controller, "refused")
		expectReach(t, c.NewPod(t, PodOptions{}), controller, "testnet signer")
		expectReach(t, pod, "198.51.100.30:2496", "refused")
		if count := c.RefusedAdvertisedDials(t); count != 2 {
			t.Errorf("%d refusals, want 2", count)
		}
	})
}

func TestFaultsLookAsNamed(t *testing.T) {
	Run(t, Options{NeedsTestnet: "a known issuer"}, func(t *testing.T, c *Cluster) {
		pod, ingress := c.NewPod(t, PodOptions{}), cluster.Ingress()
		for fault, want := range map[cluster.Fault]string{
			cluster.Refused: "refused", cluster.Dropped: "silent", cluster.NoSNIRoute: "closed", cluster.WrongCA: "another root",
		} {
			c.Break(t, ingress, fault)
			expectReach(t, pod, c.Address(ingress), want)
		}
		c.Heal(t, ingress)
		c.Stop(ingress)
		expectReach(t, pod, c.Address(ingress), "refused")
		c.Start(t, ingress)

		old := c.Address(ingress)
		c.MoveIngress(t)
		expectReach(t, pod, old, "silent")
		expectReach(t, pod, c.Address(ingress), "testnet signer")

		lookUp := func() (*dns.Msg, error) {
			conn := &dns.Conn{Conn: pod.DialUDP(t, c.Address(cluster.ClusterDNS()))}
			must(t, conn.WriteMsg(new(dns.Msg).SetQuestion(cluster.IngressService+".", dns.TypeA)))
			return conn.ReadMsg()
		}
		if reply, err := lookUp(); err != nil || net.JoinHostPort(reply.Answer[0].(*dns.A).A.String(), "443") != c.Address(ingress) {
			t.Errorf("the moved ingress resolves to %v: %v", reply, err)
		}
		c.Break(t, ingress, cluster.Unresolvable)
		if reply, err := lookUp(); err != nil || reply.Rcode != dns.RcodeNameError {
			t.Errorf("the unresolvable ingress resolves to %v: %v", reply, err)
		}
		c.Break(t, cluster.ClusterDNS(), cluster.Refused)
		if _, err := lookUp(); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("refused DNS: %v", err)
		}
	})
}

func TestPodsHaveTheirOwnView(t *testing.T) {
	Run(t, Options{NeedsTestnet: "a quick start"}, func(t *testing.T, c *Cluster) {
		usual := c.NewPod(t, PodOptions{})
		usual.Exec(t, "cat", "/proc/self/status", "/etc/resolv.conf").ExpectExit(t, 0, "CapEff:\t0000000000001400", "ndots:5")
		usual.Container.ReadOnly = []string{usual.Volume}
		usual.Exec(t, "touch", usual.IdentityFile()).ExpectExit(t, 1, "Read-only")
		must(t, os.WriteFile(usual.IdentityFile(), nil, 0o600))

		bare := c.NewPod(t, PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true, IPv6: true, Hosts: "192.0.2.7 seven\n"}})
		bare.Exec(t, "cat", "/proc/self/status", "/etc/hosts").ExpectExit(t, 0, "CapEff:\t0000000000000000", "seven")

		public := c.Serve(t, "["+cluster.PublicIPv6+"]:0", Reply(Answer)).String()
		bare.ExpectAnswer(t, public)
		if usual.Answers(public, Answer) == nil {
			t.Error("a pod with no IPv6 reached an IPv6 address")
		}
		usual.ExpectAnswer(t, c.Serve(t, cluster.PublicIPv4+":0", Reply(Answer)).String())

		inbound, err := net.DialTimeout("tcp", usual.Serve(t, usual.IPv4.String()+":0", Echo).String(), WaitTimeout)
		must(t, err)
		must(t, inbound.Close())
	})
}

func TestAFullClusterTakesAPodOnceAnotherIsRemoved(t *testing.T) {
	Run(t, Options{NeedsTestnet: "a quick start"}, func(t *testing.T, c *Cluster) {
		var first *cluster.Pod
		for range 253 {
			pod, err := c.underlay.NewPod(cluster.PodSpec{})
			must(t, err)
			first = cmp.Or(first, pod)
		}
		if _, err := c.underlay.NewPod(cluster.PodSpec{}); err == nil {
			t.Fatal("a pod was added with no address left")
		}
		must(t, first.Remove())
		pod := c.NewPod(t, PodOptions{})
		if pod.IPv4 != first.IPv4 {
			t.Errorf("the new pod has %s, want the freed %s", pod.IPv4, first.IPv4)
		}
		pod.Dial(t, c.Address(cluster.Controller(0)))
	})
}
