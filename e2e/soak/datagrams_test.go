//go:build linux

package soak

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

const (
	// Each flow sends a few bursts, since datagrams that follow closely are the ones that could be joined.
	bursts, burstSize = 10, 3
	burstGap          = 100 * time.Millisecond
	// largestDatagram takes several IP fragments.
	largestDatagram = 8000
)

// datagrams counts those of one host. They may be lost, but never cut, joined or given to another flow.
type datagrams struct {
	sent, echoed, damaged atomic.Int64
}

// run sends over one flow after another, until stop ends.
func (d *datagrams) run(stop context.Context, pod *harness.Pod, address string, random *rand.Rand) {
	for stop.Err() == nil {
		conn, err := pod.DialContext(stop, "udp", address)
		if err != nil {
			time.Sleep(burstGap)
			continue
		}
		flow := random.Uint64()
		var reading sync.WaitGroup
		reading.Go(func() { d.receive(conn, flow) })
		d.send(conn, flow, random)
		_ = conn.Close()
		reading.Wait()
	}
}

func (d *datagrams) send(conn net.Conn, flow uint64, random *rand.Rand) {
	for range bursts {
		for range burstSize {
			content := make([]byte, logUniform(random, 1, largestDatagram))
			for i := range content {
				content[i] = byte(random.Uint32())
			}
			_, _ = conn.Write(withChecksum(flow, content)) // one that is refused counts as lost
			d.sent.Add(1)
		}
		time.Sleep(burstGap)
	}
}

func (d *datagrams) receive(conn net.Conn, flow uint64) {
	buffer := make([]byte, math.MaxUint16)
	for {
		n, err := conn.Read(buffer)
		switch {
		case err != nil:
			return
		case intact(flow, buffer[:n]):
			d.echoed.Add(1)
		default:
			d.damaged.Add(1)
		}
	}
}

// withChecksum puts before content a checksum of it and of its flow.
func withChecksum(flow uint64, content []byte) []byte {
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, flow), content...))
	return append(sum[:], content...)
}

func intact(flow uint64, datagram []byte) bool {
	return len(datagram) > sha256.Size && bytes.Equal(datagram, withChecksum(flow, datagram[sha256.Size:]))
}
