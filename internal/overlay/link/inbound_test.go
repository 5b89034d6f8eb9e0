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
	announce := xgress.Payload{Headers: capabilities()}
	flagged := func(flag xgress.Flag) xgress.Payload { return xgress.Payload{Flags: uint32(flag)} }
	fin := xgress.Payload{Headers: map[uint8][]byte{0x10: {1, 0, 0, 0}}}
	for name, c := range map[string]struct {
		start    inbound
		payloads []xgress.Payload
		want     error
	}{
		"a router's socket":                        {inbound{}, []xgress.Payload{announce, fin, flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"an SDK's Close":                           {inbound{}, []xgress.Payload{announce, flagged(xgress.PayloadFlagWriteFailed), flagged(xgress.PayloadFlagEOF)}, io.EOF},
		"a peer from before EOF":                   {inbound{}, []xgress.Payload{flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"a dialer that closed before it heard us":  {inbound{endMayBeEOF: true}, []xgress.Payload{announce, flagged(xgress.PayloadFlagCircuitEnd)}, io.EOF},
		"a peer that could have said EOF, but not": {inbound{}, []xgress.Payload{announce, flagged(xgress.PayloadFlagCircuitEnd)}, errPeerBroke},
		"chunks": {inbound{}, []xgress.Payload{flagged(xgress.PayloadFlagChunk)}, errChunked},
	} {
		in := c.start
		in.account = memory.Unlimited().Open(nil)
		for i, p := range c.payloads {
			p.Sequence = int32(i)
			in.accept(&p, time.Now())
		}
		if !errors.Is(in.end, c.want) || len(in.ready) != 0 || in.buffered != 0 {
			t.Errorf("%s: ends with %v, %d messages and %d bytes", name, in.end, len(in.ready), in.buffered)
		}
	}
}

func TestAFullBufferWithholdsOnlyTheLatestAcknowledgement(t *testing.T) {
	in := inbound{account: memory.Unlimited().Open(nil)}
	var ack xgress.Acknowledgement
	now := time.Now()
	for sequence := range int32(8) {
		in.accept(&xgress.Payload{Sequence: sequence, Data: make([]byte, 256<<10)}, now)
	}
	if in.ack(&ack, now); !slices.Equal(ack.Sequence, []int32{0, 1, 2, 3, 4, 5, 6}) || ack.RecvBufferSize != full {
		t.Errorf("when full: %+v", ack)
	}
	in.accept(&xgress.Payload{Sequence: 7, Data: make([]byte, 256<<10)}, now)
	if in.ack(&ack, now); len(ack.Sequence) != 0 || ack.RecvBufferSize != full {
		t.Errorf("for the resent payload: %+v", ack)
	}
	readDownTo := func(left int) {
		for len(in.ready) > left {
			in.pop()
			in.returned()
		}
		in.ack(&ack, now)
	}
	if readDownTo(1); !slices.Equal(ack.Sequence, []int32{7}) || ack.RecvBufferSize != full {
		t.Errorf("with room for one payload at a time: %+v", ack)
	}
	if readDownTo(0); ack.RecvBufferSize != 0 {
		t.Errorf("when empty: %+v", ack)
	}
}

func TestASenderThatIgnoresTheBufferCannotGrowIt(t *testing.T) {
	for _, first := range []int32{0, 1} { // with 1, the stream waits for a payload that never comes
		for _, size := range []int{0, 64 << 10, 5 << 20} {
			in := inbound{account: memory.Unlimited().Open(nil)}
			data := make([]byte, size)
			for sequence := first; sequence < 30_000; sequence++ {
				in.accept(&xgress.Payload{Sequence: sequence, Data: data}, time.Now())
			}
			if in.held() > dropAbove+heldCost || !in.missing() {
				t.Errorf("from %d in payloads of %d: %d bytes are held, missing %t", first, size, in.held(), in.missing())
			}
		}
	}
}
