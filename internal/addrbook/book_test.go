package addrbook

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const defaultPool = "100.64.0.0/10"

func open(t testing.TB, pool, journal string) (*Book, *strings.Builder) {
	logged := new(strings.Builder)
	b := Open(netip.MustParsePrefix(pool), journal, slog.New(slog.NewTextHandler(logged, nil)))
	t.Cleanup(b.Close)
	return b, logged
}

func assign(t testing.TB, b *Book, name string) netip.Addr {
	t.Helper()
	addr, err := b.Assign(name)
	if err != nil {
		t.Fatalf("Assign(%q): %v", name, err)
	}
	return addr
}

func wantFull(t *testing.T, b *Book) {
	t.Helper()
	if addr, err := b.Assign("one.more"); !errors.Is(err, ErrFull) {
		t.Fatalf("got %v, %v; want ErrFull", addr, err)
	}
}

func keep(t testing.TB, b *Book, names ...string) {
	t.Helper()
	if err := b.Keep(names); err != nil {
		t.Fatal(err)
	}
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i, ".ziti"))
	}
	return names
}

func TestAddressDependsOnlyOnTheName(t *testing.T) {
	a, _ := open(t, defaultPool, "")
	b, _ := open(t, "100.64.0.1/10", "")
	assign(t, b, "earlier.ziti")
	addr := assign(t, a, "gateway.ziti")
	if other := assign(t, b, "gateway.ziti"); other != addr || !netip.MustParsePrefix(defaultPool).Contains(addr) {
		t.Errorf("got %s and %s", addr, other)
	}
	if name, _ := a.Name(addr); name != "gateway.ziti" {
		t.Errorf("%s is %q", addr, name)
	}
	if _, known := a.Addr("earlier.ziti"); known {
		t.Error("Addr assigned a name")
	}
	if n := testing.AllocsPerRun(100, func() { _, _ = a.Assign("gateway.ziti") }); n != 0 {
		t.Errorf("a known name costs %v allocations", n)
	}
}

func TestPoolFillsButForItsEnds(t *testing.T) {
	for pool, size := range map[string]int{"10.0.0.0/24": 254, "10.0.0.0/30": 2, "10.0.0.0/31": 0, "fd00::/8": 0} {
		b, _ := open(t, pool, "")
		seen := map[netip.Addr]bool{}
		for _, name := range numbered("n", size) {
			addr := assign(t, b, name)
			if last := int(addr.As4()[3]); seen[addr] || last < 1 || last > size {
				t.Fatalf("%s: gave %s", pool, addr)
			}
			seen[addr] = true
		}
		wantFull(t, b)
	}
}

func TestAddressIsReclaimedOnlyWhenFullAndLongUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := open(t, "10.0.0.0/29", "")
		keep(t, b, "a", "b", "c")
		dialled, asked, idle := assign(t, b, "dialled"), assign(t, b, "asked"), assign(t, b, "idle")
		time.Sleep(quarantine - time.Second)
		wantFull(t, b)
		b.Name(dialled)
		assign(t, b, "asked")
		keep(t, b, "a", "b") // c starts its quarantine now

		time.Sleep(time.Second)
		if got := assign(t, b, "new"); got != idle {
			t.Fatalf("got %s, want %s", got, idle)
		}
		wantFull(t, b)
		if name, _ := b.Name(asked); name != "asked" {
			t.Errorf("%s is %q", asked, name)
		}

		time.Sleep(10 * quarantine)
		for _, name := range numbered("late", 4) {
			assign(t, b, name)
		}
		wantFull(t, b) // a and b stay
	})
}

func TestWildcardLimitSparesExactNames(t *testing.T) {
	b, _ := open(t, defaultPool, "")
	keep(t, b, "before")
	for _, name := range numbered("w", maxWildcardNames) {
		assign(t, b, name)
	}
	wantFull(t, b)
	assign(t, b, "w0.ziti")
	keep(t, b, "before", "after")
	assign(t, b, "after")
}

func TestBadNameBlocksNoOther(t *testing.T) {
	for _, bad := range []string{"", "a\n+ 100.64.0.1 b", strings.Repeat("x", 254)} {
		b, _ := open(t, defaultPool, "")
		err := b.Keep([]string{bad, "good", "good"})
		if _, known := b.Addr("good"); !known || !errors.Is(err, errBadName) {
			t.Errorf("%q: %v, and good is known: %v", bad, err, known)
		}
	}
}

func BenchmarkKeepTenThousand(b *testing.B) {
	names := numbered("service", 10000)
	for b.Loop() {
		book, _ := open(b, defaultPool, b.TempDir()+"/addresses")
		keep(b, book, names...)
	}
}
