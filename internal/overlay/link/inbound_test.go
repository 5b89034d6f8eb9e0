package link

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/openziti/sdk-golang/xgress"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
)

func TestHowEachKindOfPeerEnds(t *testing.T) {
	announce := payload{announces: true, knowsEOF: true}
	flagged := func(flag xgress.Flag) payload { return payload{flags: flag} }
	fin := payload{fin: true}
	for name, c := range map[string]struct {
		start    inbound
		payloads []payload
		want     error
	}{
		"a router's socket":                        {inbound{}, []payload{announce, fin, flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"an SDK's Close":                           {inbound{}, []payload{announce, flagged(xgress.PayloadFlagWriteFailed), flagged(xgress.PayloadFlagEOF)}, io.EOF},
		"a peer from before EOF":                   {inbound{}, []payload{flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"a dialer that closed before it heard us":  {inbound{endMayBeEOF: true}, []payload{announce, flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"a peer that could have said EOF, but not": {inbound{}, []payload{announce, flagged(xgress.PayloadFlagCircuitEnd)}, errPeerBroke},
		"chunks": {inbound{}, []payload{flagged(xgress.PayloadFlagChunk)}, errChunked},
	} {
		in := c.start
		in.account = memory.Unlimited().Open(nil)
		for i, p := range c.payloads {
			p.sequence = int32(i)
			in.accept(p, time.Now())
		}
		if !errors.Is(in.end, c.want) || in.ready.len() != 0 || in.buffered != 0 {
			t.Errorf("%s: ends with %v, %d messages and %d bytes", name, in.end, in.ready.len(), in.buffered)
		}
	}
}

func TestAFullBufferWithholdsOnlyTheLatestAcknowledgement(t *testing.T) {
	in := inbound{account: memory.Unlimited().Open(nil)}
	var ack acknowledgement
	now := time.Now()
	for sequence := range int32(8) {
		in.accept(payload{sequence: sequence, body: newBuffer(256 << 10)}, now)
	}
	if ack, _ = in.ack(now); !slices.Equal(ack.sequences, []int32{0, 1, 2, 3, 4, 5, 6}) || ack.buffered != full {
		t.Errorf("when full: %+v", ack)
	}
	in.accept(payload{sequence: 7, body: newBuffer(256 << 10)}, now)
	if ack, _ = in.ack(now); len(ack.sequences) != 0 || ack.buffered != full {
		t.Errorf("for the resent payload: %+v", ack)
	}
	readDownTo := func(left int) {
		for in.ready.len() > left {
			in.pop()
			in.returned()
		}
		ack, _ = in.ack(now)
	}
	if readDownTo(1); !slices.Equal(ack.sequences, []int32{7}) || ack.buffered != full {
		t.Errorf("with room for one payload at a time: %+v", ack)
	}
	if readDownTo(0); ack.buffered != 0 {
		t.Errorf("when empty: %+v", ack)
	}
}

func TestASenderThatIgnoresTheBufferCannotGrowIt(t *testing.T) {
	for _, first := range []int32{0, 1} { // with 1, the stream waits for a payload that never comes
		for _, size := range []int{0, 100 << 10, 5 << 20} {
			in := inbound{account: memory.Unlimited().Open(nil)}
			data := make([]byte, headroom+size)
			for sequence := first; sequence < 30_000; sequence++ {
				in.accept(payload{sequence: sequence, body: &buffer{data}}, time.Now())
			}
			if in.held() > dropAbove+heldCost || !in.missing() {
				t.Errorf("from %d in payloads of %d: %d bytes are held, missing %t", first, size, in.held(), in.missing())
			}
		}
	}
}
