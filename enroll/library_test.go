package enroll

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
)

func TestIdentityReturnsTheFileAndWritesNothing(t *testing.T) {
	options := newFake().start(t, nil)
	if id := must(identity.Parse(string(must(Identity(t.Context(), options))), "test")); id.ID() != subject {
		t.Errorf("got %s", id.ID())
	}
	if _, err := os.Stat(options.Out); err == nil {
		t.Error("it wrote Out")
	}
}

func TestAnErrorSaysWhatBecameOfTheToken(t *testing.T) {
	for name, c := range map[string]struct {
		enroll http.HandlerFunc
		want   error
	}{
		"used":       {failWith(http.StatusBadRequest, "INVALID_ENROLLMENT_TOKEN"), ErrTokenSpent},
		"expired":    {failWith(http.StatusBadRequest, "ENROLLMENT_EXPIRED"), ErrTokenSpent},
		"busy":       {failWith(http.StatusServiceUnavailable, "CLUSTER_NO_LEADER"), ErrRetryable},
		"lost reply": {hangUp, ErrOutcomeUnknown},
		"bad CSR":    {failWith(http.StatusBadRequest, "COULD_NOT_PROCESS_CSR"), nil},
	} {
		f := newFake()
		f.enroll = c.enroll
		err := runUntilItRetries(t, f.start(t, nil))
		for _, kind := range []error{ErrTokenSpent, ErrRetryable, ErrOutcomeUnknown} {
			if err == nil || errors.Is(err, kind) != errors.Is(c.want, kind) {
				t.Errorf("%s: errors.Is(%v, %q) is wrong", name, err, kind)
			}
		}
	}
	if _, err := ParseToken(sign(newFake().server, jwt.MapClaims{"exp": 1}), "test"); !errors.Is(err, ErrTokenSpent) {
		t.Errorf("an expired token: %v", err)
	}
}

func TestTheTokensOtherControllersAreKeptWhereTheirAddressesCanBeKnown(t *testing.T) {
	for _, c := range []struct {
		ctrls       []string
		runtimePort uint16
		want        string
	}{
		{[]string{"tls:two.test:2497", "tls:" + advertised + ":2496"}, 0, "[" + advertised + ":2496 two.test:2497]"},
		{[]string{"tls:two.test:2497", "tls:" + advertised + ":2496"}, 443, "[" + advertised + ":443 two.test:443]"},
		{[]string{"tls:" + advertised + ":6262", "tls:two.test:6262", "not an address"}, 0, "[" + advertised + ":2496 two.test:2496]"},
		{[]string{"tls:ctrl-plane-1.test:6262", "tls:ctrl-plane-2.test:6262"}, 0, "[" + advertised + ":2496]"},
	} {
		token := must(ParseToken(sign(newFake().server, jwt.MapClaims{"ctrls": c.ctrls}), "test"))
		var got []string
		for _, api := range (&enrollment{Options: Options{Token: token, RuntimePort: c.runtimePort}}).runtimeAPIs() {
			got = append(got, api.Host)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%v: got %v, want %s", c.ctrls, got, c.want)
		}
	}
}
