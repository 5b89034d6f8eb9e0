package relay

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/loopback"
)

func TestADirectResetThatAWriteSawIsNotACleanEnd(t *testing.T) {
	conn, peer := loopback.Pair(t)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	far, err := Direct(conn, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer far.Abort()
	Reset(peer)
	for err == nil {
		_, err = far.Write([]byte("x"))
	}
	_, err = far.Next()
	if err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the reset", err)
	}
}
