package proxy

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(clientKey{}).(*client)
	c.asked()
	switch {
	case r.Method == http.MethodConnect:
		s.connect(w, r.URL, c)
	case r.URL.Scheme == "http":
		s.relayRequest(w, r, c)
	case r.URL.Scheme == "":
		writeRefusal(w, badRequest("this is a proxy, and the request names no destination; set HTTP_PROXY to this address"))
	default:
		writeRefusal(w, badRequest("only http:// URLs are fetched; use CONNECT for any other"))
	}
}

// connect takes the connection from net/http before it dials, since net/http would take a half-close for a cancellation.
func (s *Server) connect(w http.ResponseWriter, to *url.URL, c *client) {
	early, err := hijack(w)
	if err != nil {
		return
	}
	target, err := targetOf(to, "")
	go func() { // so that a stream does not keep net/http's buffers
		var flow Flow
		if err == nil {
			flow, err = s.config.Open(context.Background(), c.arrival, target)
		}
		if err != nil {
			c.refuse(rawRefusal(err))
			return
		}
		c.join(flow, []byte(established), early)
	}()
}

// hijack takes the client's connection from net/http, and returns the bytes that it had read ahead.
func hijack(w http.ResponseWriter) (early []byte, err error) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	early, err = buffered.Peek(buffered.Reader.Buffered())
	return bytes.Clone(early), err
}

func targetOf(to *url.URL, defaultPort string) (route.Target, error) {
	port, err := strconv.ParseUint(cmp.Or(to.Port(), defaultPort), 10, 16)
	if err != nil {
		port = 0
	}
	return parseTarget(to.Hostname(), uint16(port))
}
