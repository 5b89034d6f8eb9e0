package addrbook

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type slowFile struct {
	io.WriteCloser
	delay time.Duration
}

func (f slowFile) Write(text []byte) (int, error) {
	time.Sleep(f.delay)
	return f.WriteCloser.Write(text)
}

func TestASlowDiskDelaysOnlyTheNewNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay = 500 * time.Millisecond
		path := journalWith(t, version1)
		b, _ := open(t, defaultPool, path)
		b.journal.file = slowFile{b.journal.file, delay}

		began := time.Now()
		keep(t, b, "exact.ziti")
		synctest.Wait()
		known := assign(t, b, "gateway.ziti")
		_, named := b.Name(known)
		_, early := b.Assigned("exact.ziti")
		if !named || early || time.Since(began) != 0 {
			t.Errorf("after %s: known name found %v, new name handed out %v", time.Since(began), named, early)
		}

		for _, name := range numbered("burst", 50) {
			go b.Assign(name) //nolint:errcheck // the journal is checked below
		}
		addr := assign(t, b, "last.ziti")
		if took := time.Since(began); took != 2*delay {
			t.Errorf("a burst took %s, want one write after the one under way", took)
		}
		if text := contents(t, path); !strings.Contains(text, addr.String()+" last.ziti\n") || strings.Count(text, "burst") != 50 {
			t.Errorf("the journal is\n%s", text)
		}
	})
}

func TestAStalledDiskCostsANameOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, logged := open(t, defaultPool, journalWith(t, version1))
		b.journal.file = slowFile{b.journal.file, time.Hour}
		began := time.Now()
		addr := assign(t, b, "new.ziti")
		if again, _ := b.Assigned("new.ziti"); again != addr || time.Since(began) != writeTimeout || !strings.Contains(logged.String(), "stalled") {
			t.Errorf("got %s and %s after %s; logged %q", addr, again, time.Since(began), logged)
		}
		time.Sleep(time.Hour)
	})
}
