//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// lookupNotFound is how getent, and our programs like it, exit when a name does not exist.
const lookupNotFound = 2

// resolver looks names up as the programs that are built on one library do.
type resolver struct {
	library string
	// command prints an address at the start of each line, for the name that is appended.
	command []string
}

func withEachResolver(t *testing.T, test func(*testing.T, *harness.Cluster, resolver)) {
	for _, library := range []string{"glibc", "musl", "Go"} {
		t.Run(library, func(t *testing.T) {
			harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) { test(t, c, resolver{library, lookupCommand(t, library)}) })
		})
	}
}

// lookUp returns a name's addresses, sorted. The name must exist, or must not.
func (r resolver) lookUp(t *testing.T, pod *harness.Pod, name string, exists bool) (addresses []string) {
	t.Helper()
	exit := lookupNotFound
	if exists {
		exit = 0
	}
	lookup := pod.Exec(t, r.command[0], slices.Concat(r.command[1:], []string{name})...)
	for line := range strings.Lines(lookup.ExpectExit(t, exit).Stdout()) {
		addresses = append(addresses, strings.Fields(line)[0])
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// expect takes no address for a name that must not exist.
func (r resolver) expect(t *testing.T, pod *harness.Pod, name string, want ...string) {
	t.Helper()
	if got := r.lookUp(t, pod, name, len(want) > 0); !slices.Equal(got, want) {
		t.Errorf("%s is at %v, want %v", name, got, want)
	}
}

// expectOwnAddress looks up name first, and wants only the synthetic address of intercepted.
func (r resolver) expectOwnAddress(t *testing.T, pod *harness.Pod, name, intercepted string) {
	t.Helper()
	got, want := r.lookUp(t, pod, name, true), pod.Resolve(t, intercepted)
	if !slices.Equal(got, []string{want.String()}) || !netip.MustParsePrefix("100.64.0.0/10").Contains(want) {
		t.Errorf("%s is at %v, and %s at %s", name, got, intercepted, want)
	}
}

func lookupCommand(t *testing.T, library string) []string {
	t.Helper()
	switch library {
	case "glibc":
		if exec.Command("getent", "--version").Run() != nil { // musl's has no such option
			harness.CannotRun(t, "there is no getent of glibc")
		}
		return []string{"getent", "ahosts"}
	case "musl":
		built := filepath.Join(t.TempDir(), "lookup")
		cmd := exec.Command(needProgram(t, "musl-gcc"), "-static", "-o", built, "testdata/resolvers/lookup.c")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return []string{built}
	default:
		return []string{buildGo(t, "testdata/resolvers/lookup.go")}
	}
}

// The pod's resolv.conf has a search list and ndots:5, so nearly every name is first tried under each suffix.
func TestRealResolversFindEveryKindOfName(t *testing.T) {
	withEachResolver(t, func(t *testing.T, c *harness.Cluster, r resolver) {
		c.PutServices(t, harness.HostedByNobody("names", harness.Intercept("tcp", "gateway.ziti,single,api.example.test,*.wild.test", 443)))
		var many, records []string
		for i := range 40 { // too many for 512 bytes
			many, records = append(many, fmt.Sprint("192.0.2.", 100+i)), append(records, fmt.Sprint("A 192.0.2.", 100+i))
		}
		check(t, c.WorkloadZone().Set("large.example.test", records...))
		check(t, c.WorkloadZone().Set("api.example.test", "A 192.0.2.1", "AAAA 2001:db8:2::1"))
		check(t, c.WorkloadZone().Set("db.default.svc.cluster.local", "A 192.0.2.9"))
		pod := c.NewPod(t, harness.PodOptions{PodSpec: cluster.PodSpec{IPv6: true}})
		pod.Up(t)

		r.expect(t, pod, "db", "192.0.2.9")
		r.expect(t, pod, "db.default", "192.0.2.9")
		r.expect(t, pod, cluster.PublicHost, cluster.PublicIPv4, cluster.PublicIPv6)
		r.expect(t, pod, "unknown.ziti")
		r.expect(t, pod, "missing.example.test")
		for _, name := range []string{"gateway.ziti", "Gateway.ZITI.", "single", "api.example.test", "a.wild.test", "a.b.c.d.e.wild.test"} {
			r.expectOwnAddress(t, pod, name, name)
		}
		got := r.lookUp(t, pod, "large.example.test", true)
		if r.library == "musl" && len(got) > len(many)/2 {
			many = many[:min(len(got), len(many))] // before 1.2.4 it has no TCP, and keeps what fits
		}
		if !slices.Equal(got, many) {
			t.Errorf("the large answer is %v, want %v", got, many)
		}
	})
}
