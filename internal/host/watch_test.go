package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/service"
)

// reports has no lock, so the race detector holds a Watcher to one call at a time.
type reports struct {
	start time.Time
	lines []string
}

func (r *reports) Update(s service.CostPrecedence) { r.add(s) }
func (r *reports) Health(pass bool)                { r.add(pass) }
func (r *reports) add(what any) {
	r.lines = append(r.lines, fmt.Sprintf("%v %v", time.Since(r.start), what))
}

func watchFor(t *testing.T, duration time.Duration, d dialFunc, checks string) []string {
	ctx, cancel := context.WithTimeout(t.Context(), duration)
	defer cancel()
	r := &reports{start: time.Now()}
	NewWatcher(d, hosted(t, `{"protocol":"tcp","address":"db","port":1,"listenOptions":{"cost":3},"portChecks":[`+checks+`]}`), r, slog.New(slog.DiscardHandler)).Run(ctx)
	return r.lines
}

func TestWatchReportsAnOutageAndItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		downFrom2To5 := func(context.Context, string, string, netip.AddrPort) (net.Conn, error) {
			if age := time.Since(start); age >= 2*time.Second && age < 5*time.Second {
				return nil, errors.New("refused")
			}
			conn, _ := net.Pipe()
			return conn, nil
		}
		got := watchFor(t, 10*time.Second, downFrom2To5, `{"address":"db:1","interval":"1s","timeout":"1s","actions":[
			{"trigger":"fail","consecutiveEvents":2,"action":"mark unhealthy"},
			{"trigger":"pass","duration":"2s","action":"mark healthy"},
			{"trigger":"change","action":"send event"}]}`)
		if want := []string{"0s true", "2s false", "3s {3 failed}", "5s true", "7s {3 default}"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestChecksShareACostPrecedenceAndShutdownIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const check = `{"address":"db:1","interval":"10s","timeout":"2s","actions":[{"trigger":"fail","action":"increase cost 10"}]}`
		got := watchFor(t, 11*time.Second, hang, check+","+check)
		if want := []string{"2s {13 default}", "2s {23 default}"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestWatchWithoutChecksReturnsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		if got := watchFor(t, time.Hour, hang, ""); len(got) > 0 || time.Since(start) > 0 {
			t.Errorf("got %q after %v", got, time.Since(start))
		}
	})
}

func TestHTTPCheck(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/moved":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/away":
			http.Redirect(w, r, "http://other.test/", http.StatusFound)
		case "/cut":
			panic(http.ErrAbortHandler)
		default:
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write([]byte(r.Method + " " + string(body) + " is fine"))
		}
	}))
	defer server.Close()
	for _, c := range []struct{ path, fields, want string }{
		{"/", `"expectInBody":"GET  is fine"`, "<nil>"},
		{"/", `"method":"PUT","body":"ping","expectInBody":"PUT ping"`, "<nil>"},
		{"/", `"expectInBody":"great"`, `the body lacks "great"`},
		{"/down", `"body":""`, "status 503, not 200"},
		{"/down", `"expectStatus":503`, "<nil>"},
		{"/moved", `"expectInBody":"fine"`, "<nil>"},
		{"/moved", `"expectStatus":302`, "<nil>"},
		{"/loop", `"body":""`, "status 302, not 200"},
		{"/away", `"body":""`, "status 302, not 200"},
		{"/cut", `"body":""`, "EOF"},
	} {
		check := hosted(t, `{"protocol":"tcp","address":"db","port":1,"httpChecks":[{"interval":"1s","timeout":"1m",
			"url":"http://me:hunter2@web.test`+c.path+`?key=hunter2",`+c.fields+`}]}`).Checks[0]
		if got := fmt.Sprint(probe(t.Context(), only(server.Listener.Addr()), check)); got != c.want {
			t.Errorf("%s with %s: got %q, want %q", c.path, c.fields, got, c.want)
		}
		if got := describe(check); !strings.HasSuffix(got, " http://web.test"+c.path) {
			t.Errorf("described as %q", got)
		}
	}
}

func TestAnOutageIsLoggedOnceOnTheGivenLogger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var logged strings.Builder
		config := hosted(t, `{"protocol":"tcp","address":"db","port":1,"portChecks":[
			{"address":"db:1","interval":"5s","timeout":"1s","actions":[{"trigger":"fail","action":"mark unhealthy"}]}]}`)
		NewWatcher(dialFunc(hang), config, &reports{}, slog.New(slog.NewTextHandler(&logged, nil))).Run(ctx)
		if strings.Count(logged.String(), "health check fails") != 1 {
			t.Errorf("the log is %q", logged.String())
		}
	})
}

func TestANewBaseKeepsWhatTheChecksDecided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reports{start: time.Now()}
		w := NewWatcher(dialFunc(hang), hosted(t, `{"protocol":"tcp","address":"db","port":1,"listenOptions":{"cost":3},"portChecks":[
			{"address":"db:1","interval":"1h","timeout":"1s","actions":[
				{"trigger":"fail","action":"increase cost 10"},{"trigger":"fail","action":"mark unhealthy"}]}]}`), r, slog.New(slog.DiscardHandler))
		w.SetBase(service.CostPrecedence{Cost: 5, Precedence: service.PrecedenceRequired})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		w.Run(ctx)
		w.SetBase(service.CostPrecedence{Cost: 70})
		w.SetBase(service.CostPrecedence{Cost: 70})
		if want := []string{"0s {5 required}", "1s {15 failed}", "2s {80 failed}"}; !slices.Equal(r.lines, want) {
			t.Errorf("got %q, want %q", r.lines, want)
		}
	})
}
