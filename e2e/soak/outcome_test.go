//go:build linux

package soak

import (
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

func TestAnEndTellsEveryOutcomeApart(t *testing.T) {
	in := payload{key: [32]byte{1}, size: 5000}
	content, _ := io.ReadAll(in.bytes())
	flipped := slices.Clone(content)
	flipped[4000] ^= 1
	finish := func(peer *net.TCPConn) { _ = peer.CloseWrite() }
	for name, row := range map[string]struct {
		content []byte
		then    func(peer *net.TCPConn)
		want    outcome
	}{
		"every byte":     {content, finish, whole},
		"one byte short": {content[:len(content)-1], finish, short},
		"nothing":        {nil, finish, short},
		"one bit wrong":  {flipped, finish, corrupt},
		"one byte more":  {append(slices.Clone(content), 0), finish, corrupt},
		"a reset":        {content[:100], func(peer *net.TCPConn) { _ = peer.SetLinger(0); _ = peer.Close() }, reset},
		"no end":         {content, func(*net.TCPConn) {}, hung},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := socketPair(t)
			if _, err := peer.Write(row.content); err != nil {
				t.Fatal(err)
			}
			row.then(peer)
			e := end{conn: conn, order: atOnce, in: in, out: payload{size: 10, piece: 10}, idleTimeout: harness.WaitTimeout}
			if row.want == hung {
				e.idleTimeout = 50 * time.Millisecond
			}
			if got := e.run(); got.outcome != row.want {
				t.Errorf("judged %s, want %s", got, row.want)
			}
		})
	}
}

func TestOnlyAResetExcusesAnEarlyEOF(t *testing.T) {
	if got := classify(1, 2, io.EOF, syscall.ECONNRESET); got != reset {
		t.Errorf("with a reset that the writer took: %s", got)
	}
	if got := classify(1, 2, io.EOF, syscall.EPIPE); got != short {
		t.Errorf("with a FIN before the reset: %s", got)
	}
}

func TestAnOutcomeCountsOnlyWhatASidecarDelivers(t *testing.T) {
	for name, row := range map[string]struct {
		host            host
		client, backend outcome
		want            outcome
	}{
		"both whole":                    {byRouter, whole, whole, whole},
		"a short application":           {byRouter, short, whole, short},
		"a sidecar's short backend":     {bySidecar, reset, short, short},
		"a router's short backend":      {byRouter, whole, short, reset},
		"a router's backend, corrupted": {byRouter, reset, corrupt, corrupt},
	} {
		s := stream{host: row.host, client: observation{outcome: row.client}, backend: &observation{outcome: row.backend}}
		if got := s.outcome(); got != row.want {
			t.Errorf("%s: %s, want %s", name, got, row.want)
		}
	}
}

func TestADamagedDatagramIsSeen(t *testing.T) {
	datagram := withChecksum(7, []byte("content"))
	if !intact(7, datagram) {
		t.Error("a whole datagram was refused")
	}
	if intact(8, datagram) || intact(7, datagram[:len(datagram)-1]) || intact(7, slices.Concat(datagram, datagram)) || intact(7, nil) {
		t.Error("a datagram that is another flow's, cut, joined or empty was accepted")
	}
}

func socketPair(t *testing.T) (conn, peer *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	peer, err = listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = peer.Close() })
	return conn, peer
}
