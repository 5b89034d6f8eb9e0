package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/openziti/channel/v4"
	"github.com/openziti/edge-api/rest_model"
	"github.com/openziti/foundation/v2/versions"
	"github.com/openziti/sdk-golang/ziti/edge"

	"github.com/ziti-sidecar/ziti-sidecar/internal/memory"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
)

// Config is what a link is opened with.
type Config struct {
	// Posture is the device's state at the start.
	Posture    []rest_model.PostureResponseCreate
	IdentityID string
	// Token is the API session's.
	Token string
	// Budget is the memory that the link's circuits share with all others. Nil means no limit.
	Budget *memory.Budget
	// Changed is called, and must not block, whenever Stalled, Rechecking, TooOld or Err changes.
	Changed func()
	// Crowded, if set, fires when the link turns Busy.
	Crowded *retry.Broadcast
	// SmallFlows, if set, is shared by the links of the pod. They note there each use of a flow that is no bulk transfer.
	SmallFlows *retry.Demand
	// AnyBusy, if set, reports whether any link of the pod is Busy.
	AnyBusy func() bool
}

// Capabilities are what a router said of itself in its hello.
type Capabilities struct {
	// Version is v0.0.0 for a router that was built with none, and empty if it gave none.
	Version string
	// Posture is set if the router checks posture itself.
	Posture bool
}

// predatesFlowControl reports whether the version is known to be below 1.6, which brought flow control to clients.
func (c Capabilities) predatesFlowControl() bool {
	var major, minor int
	_, err := fmt.Sscanf(strings.TrimPrefix(c.Version, "v"), "%d.%d", &major, &minor)
	return err == nil && (major == 0 && minor > 0 || major == 1 && minor < 6)
}

// Capabilities returns what the router said of itself.
func (l *Link) Capabilities() Capabilities { return l.capabilities }

// TooOld reports whether the router lacks flow control for clients, by its version or as a dial has shown. No circuit
// can use it then.
func (l *Link) TooOld() bool { return l.tooOld.Load() }

func (l *Link) markTooOld() {
	if !l.tooOld.Swap(true) {
		l.changed()
	}
}

// Open greets the router on conn, which it owns from then on, and returns once the router has accepted the API
// session's token.
func Open(ctx context.Context, conn net.Conn, config Config) (*Link, error) {
	l := newLink(conn, config)
	in := bufio.NewReaderSize(conn, readBuffer)
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := l.hello(in, config.IdentityID, config.Token)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	go l.read(in)
	go l.write()

	// A router stores the answers one by one, and a dial that it checks meanwhile can crash it. The ping's round trip
	// keeps the two apart.
	l.SendPosture(config.Posture)
	// A router answers the hello before it looks at the token, and hangs up if that is invalid. So only an answered
	// ping shows that it was accepted.
	began := time.Now()
	if _, err := l.request(ctx, newPing()); err != nil {
		l.Close()
		if errors.Is(err, ErrLost) {
			return nil, &Refusal{Cause: InvalidSession, Text: "it did not accept the session"}
		}
		return nil, err
	}
	l.rtt.Store(int64(time.Since(began)))
	go l.measure()
	go l.watch()
	return l, nil
}

func (l *Link) hello(in *bufio.Reader, identityID, token string) error {
	hello := channel.NewHello(identityID, channel.Headers{edge.SessionTokenHeader: []byte(token)})
	hello.SetSequence(channel.HelloSequence)
	if err := writeMessage(l.conn, hello); err != nil {
		return err
	}
	reply, err := readMessage(in)
	if err != nil {
		return err
	}
	if !channel.UnmarshalResult(reply).Success {
		return refusal(reply, token)
	}
	l.capabilities.Posture, _ = reply.GetBoolHeader(edge.SupportsPostureChecksHeader)
	if info, err := versions.StdVersionEncDec.Decode(reply.Headers[channel.HelloVersionHeader]); err == nil {
		l.capabilities.Version = info.Version
	}
	l.tooOld.Store(l.capabilities.predatesFlowControl())
	return nil
}

// UpdateToken hands the router a refreshed token of the same API session.
func (l *Link) UpdateToken(ctx context.Context, token string) error {
	reply, err := l.request(ctx, edge.NewUpdateTokenMsg([]byte(token)))
	if err == nil && reply.ContentType != edge.ContentTypeUpdateTokenSuccess {
		return refusal(reply, token)
	}
	return err
}

// SendPosture reports the device's state, if this router is one that checks it.
func (l *Link) SendPosture(responses []rest_model.PostureResponseCreate) {
	if l.capabilities.Posture && len(responses) > 0 {
		l.send(edge.NewPostureResponsesMsg(responses))
	}
}
