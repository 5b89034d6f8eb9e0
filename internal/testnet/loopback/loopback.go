// Package loopback gives tests a real TCP connection.
package loopback

import (
	"net"
	"testing"
)

// Pair returns both ends of a new connection, and closes them when the test ends.
func Pair(t testing.TB) (dialled, accepted *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if dialled, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err == nil {
		accepted, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}
