package capture

import (
	"errors"
	"log/slog"
	"net"
	"net/netip"

	"github.com/ziti-sidecar/ziti-sidecar/internal/relay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// Prove shows that tproxy works here, by capturing one address of the pool for as long as a test connection takes.
// It is for a namespace that has no sidecar's rules, and leaves none.
func Prove(config Config) error {
	c, err := Open(Config{Transparent: true, Pool: netip.PrefixFrom(proofAddr(config.Pool).Addr(), 32), From: config.From, Log: config.Log}, refuser{})
	if err != nil {
		return err
	}
	if blocker := c.Blocker(); blocker != nil {
		err = &blocker.Error
	}
	return errors.Join(err, c.Close())
}

// TryListeners opens each listener and closes it again, and returns why some could not be opened.
func TryListeners(listeners []route.Listener) map[route.Listener]error {
	in := &intake{handler: refuser{}, log: slog.New(slog.DiscardHandler)}
	defer in.loops.Wait()
	failed := map[route.Listener]error{}
	for _, l := range listeners {
		socket, err := in.listen(l)
		if err != nil {
			failed[l] = listenFault(err)
			continue
		}
		socket.Close()
	}
	return failed
}

// refuser is a Handler that takes no flow.
type refuser struct{}

func (refuser) Stream(conn *net.TCPConn, _ route.Arrival)     { conn.Close() }
func (refuser) Datagrams(flow relay.Packets, _ route.Arrival) { flow.Close() }
func (refuser) Limited(string)                                {}
