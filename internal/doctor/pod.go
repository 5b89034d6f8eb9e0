package doctor

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/capture"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

const (
	// expiresSoon is when a certificate that has not been renewed deserves a warning.
	expiresSoon = 7 * 24 * time.Hour
	// localTimeout bounds the question to a sidecar on loopback.
	localTimeout = 2 * time.Second
)

func (c Config) credentials() (results []Result) {
	switch {
	case c.CredentialsErr != nil:
		return []Result{failed(Fail, "identity", c.CredentialsErr)}
	case c.Enrollment != nil:
		return []Result{result(OK, "identity", "none yet; %s is well-formed and has not expired", c.Enrollment.Token)}
	}
	for _, n := range c.Networks {
		id := n.Identity.ID()
		switch left := time.Until(n.Identity.Certificate.Leaf.NotAfter); {
		case left <= 0: // a controller may allow that, so the login decides
			results = append(results, result(Warn, "identity", "%s, certificate expired %s ago", id, status.Age(-left)))
		case left < expiresSoon:
			results = append(results, result(Warn, "identity", "%s, certificate valid for only %s", id, status.Age(left)))
		default:
			results = append(results, result(OK, "identity", "%s, certificate valid for %s", id, status.Age(left)))
		}
	}
	return results
}

// pod checks what the sidecar needs of its container and network namespace.
func (c Config) pod(ctx context.Context) []Result {
	running := false
	if c.Sidecar != nil {
		ctx, cancel := context.WithTimeout(ctx, localTimeout)
		defer cancel()
		checked := c.Sidecar.Check(ctx, nil)
		running = checked.Fault == nil || checked.Fault.Reason != fault.SidecarAbsent
	}
	results := []Result{c.privileges(running), c.capture(running), judged("pool", c.CheckPool(), "%s holds none of the pod's or the cluster's known addresses", c.Pool)}
	if c.DNS.IsValid() {
		results = append(results, Resolver(c.ResolvConf, c.DNS))
	}
	return results
}

func (c Config) privileges(running bool) Result {
	if c.Mode != tunnel.Transparent {
		return result(OK, "privileges", "--capture=listen needs none")
	}
	err := capture.CheckPrivileges()
	if err != nil && running {
		return result(OK, "privileges", "not this container's concern: a sidecar is running")
	}
	return judged("privileges", err, "enough for tproxy")
}

func (c Config) capture(running bool) Result {
	installed, err := capture.Installed()
	switch {
	case running && err == nil && !installed && c.Mode == tunnel.Transparent:
		return result(Warn, "capture", "a sidecar is running, but the kernel has no rules of it: it uses --capture=listen, or something removed them")
	case running:
		return result(OK, "capture", "a sidecar is running, and holds its ports")
	}
	if err := c.CheckPorts(); err != nil {
		return failed(Fail, "capture", err)
	}
	if installed {
		return result(Warn, "capture", "no sidecar is running, and the rules of an earlier one drop intercepted traffic until the next starts")
	}
	return result(OK, "capture", "no sidecar is running, and its ports are free")
}

// Resolver checks that the applications that read the resolv.conf at path will ask the DNS server at ours.
func Resolver(path string, ours netip.AddrPort) Result {
	const check = "resolv.conf"
	if ours.Port() != 53 {
		return result(Warn, check, "cannot list a nameserver on port %d, so applications must be pointed at %s in another way", ours.Port(), ours)
	}
	conf, err := underlay.ReadResolvConf(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return failed(Fail, check, fault.New(fault.ResolverBypassed, "%w", err))
	}
	first := netip.AddrFrom4([4]byte{127, 0, 0, 1}) // what resolvers use when none is listed
	if len(conf.Nameservers) > 0 {
		first = conf.Nameservers[0]
	}
	if first != ours.Addr() && (!ours.Addr().IsUnspecified() || !first.IsLoopback()) {
		return failed(Fail, check, fault.New(fault.ResolverBypassed, "%s lists %s first, so applications will not ask the sidecar at %s", path, first, ours).
			WithCheck("dnsPolicy: None, with %s as the only nameserver of dnsConfig", ours.Addr()))
	}
	if n := len(conf.Nameservers); n > 1 {
		return result(Warn, check, "%d nameservers: musl (Alpine) lookups will fail at random; list only %s", n, first)
	}
	return result(OK, check, "lists only the sidecar")
}
