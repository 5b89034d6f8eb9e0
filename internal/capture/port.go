package capture

import (
	"io"
	"log/slog"
	"net"

	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
)

// Port is one ordinary socket that stays open whatever the services are, such as the proxy's or a forward's.
type Port struct {
	intake *intake
	socket io.Closer
}

// OpenPort listens, and gives each flow to handler. Port 0 takes a free one. The caller closes the Port.
func OpenPort(l route.Listener, handler Handler, log *slog.Logger) (*Port, error) {
	in := &intake{handler: handler, log: log}
	in.spare.reserve()
	socket, err := in.listen(l)
	if err != nil {
		in.spare.release()
		return nil, err
	}
	return &Port{in, socket}, nil
}

// Number is the port that the socket has.
func (p *Port) Number() uint16 {
	if listener, ok := p.socket.(*net.TCPListener); ok {
		return tcpAddrPort(listener.Addr()).Port()
	}
	return udpAddrPort(p.socket.(*net.UDPConn)).Port()
}

// Expect is Capture.Expect for this socket.
func (p *Port) Expect(test route.Arrival) (arrived <-chan struct{}, forget func()) {
	return p.intake.expected.add(test)
}

// Close stops listening and ends the UDP flows. TCP connections are the Handler's to close.
func (p *Port) Close() {
	_ = p.socket.Close()
	p.intake.loops.Wait()
	p.intake.spare.release()
}
