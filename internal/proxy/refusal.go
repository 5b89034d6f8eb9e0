package proxy

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

// badRequest is the error for a request that names no destination which the proxy could dial.
func badRequest(message string) error { return fault.New(fault.BadConfig, "%s", message) }

func statusOf(reason fault.Reason) int {
	switch reason {
	case fault.BadConfig:
		return http.StatusBadRequest
	case fault.NoIntercept, fault.WrongPort, fault.PostureDenied:
		return http.StatusForbidden
	case fault.NoService, fault.BackendFailed, fault.DNSUpstream, fault.Internal:
		return http.StatusBadGateway
	}
	return http.StatusServiceUnavailable // the sidecar, the overlay or the service's host is down, and may come back
}

// refusal is the response that explains err. Proxy-Status (RFC 9209) tells it from an origin's own error.
func refusal(err error) (status int, header http.Header, body string) {
	failure := fault.From(err)
	body = "ziti-sidecar: " + failure.Report() + "\n"
	return statusOf(failure.Reason), http.Header{
		"Content-Type":           {"text/plain; charset=utf-8"},
		"Content-Length":         {strconv.Itoa(len(body))},
		"X-Content-Type-Options": {"nosniff"},
		"Proxy-Status":           {fmt.Sprintf("ziti-sidecar; details=%q", failure.Reason)},
	}, body
}

func writeRefusal(w http.ResponseWriter, err error) {
	status, header, body := refusal(err)
	maps.Copy(w.Header(), header)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// rawRefusal is the refusal for a connection that net/http does not hold. Its status line has the reason, because
// most clients show no more of a reply to CONNECT.
func rawRefusal(err error) []byte {
	status, header, body := refusal(err)
	response := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: status, Status: fmt.Sprintf("%s [%s]", http.StatusText(status), fault.From(err).Reason),
		Header: header, Close: true, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
	var raw bytes.Buffer
	_ = response.Write(&raw) // a buffer takes everything
	return raw.Bytes()
}
