package relay

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

func TestADirectResetThatAWriteSawIsNotACleanEnd(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	far, err := Direct(conn.(*net.TCPConn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer far.Abort()
	peer, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	Reset(peer.(*net.TCPConn))
	for err == nil {
		_, err = far.Write([]byte("x"))
	}
	_, err = far.Next()
	if err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the reset", err)
	}
}
