package addrbook

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func TestNoNameGetsAReservedAddress(t *testing.T) {
	for free, reserved := range map[int][]netip.Prefix{
		254: prefixes("0.0.0.0/0", "10.0.0.0/24", "10.0.1.0/25", "fd00::/120"),
		253: prefixes("10.0.0.0/32", "10.0.0.7/32", "10.0.0.255/32"),
		126: prefixes("10.0.0.128/26", "10.0.0.200/32", "10.0.0.128/25", "10.0.0.1/32"),
		0:   prefixes("10.0.0.0/25", "10.0.0.128/25"),
	} {
		b, _ := open(t, "10.0.0.0/24", "")
		b.Reserve(reserved)
		for _, name := range numbered("n", free) {
			addr := assign(t, b, name)
			for _, prefix := range reserved {
				if prefix.Bits() > 24 && prefix.Contains(addr) || b.Reserved(addr) {
					t.Fatalf("%s got %s, though %s are reserved", name, addr, reserved)
				}
			}
		}
		wantFull(t, b)
	}
}

func TestANameYieldsItsAddressToALiteralIntercept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "addresses")
	b, logged := open(t, defaultPool, path)
	keep(t, b, "moved.ziti", "other.ziti")
	taken, other := assign(t, b, "moved.ziti"), assign(t, b, "other.ziti")

	b.Reserve([]netip.Prefix{netip.PrefixFrom(taken, 32)})
	if name, known := b.Name(taken); known || !b.Reserved(taken) || !strings.Contains(logged.String(), "moved.ziti") {
		t.Errorf("%s is still %q; logged %q", taken, name, logged)
	}
	moved := assign(t, b, "moved.ziti")
	if moved == taken {
		t.Errorf("the name got %s again", taken)
	}
	restarted, _ := open(t, defaultPool, path)
	wantAddr(t, restarted, "moved.ziti", moved.String())
	wantAddr(t, restarted, "other.ziti", other.String())

	b.Reserve(nil)
	if b.Reserved(taken) {
		t.Error("the address stays reserved after its service has gone")
	}
}
