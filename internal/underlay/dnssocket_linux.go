package underlay

import (
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// disconnect takes a UDP socket's peer and port away. It reports whether the socket is then as good as new: the port
// is gone, and nothing that was sent to it waits to be read.
func (s *dnsSocket) disconnect() bool {
	return s.onDescriptor(func(fd int) bool {
		// x/sys has no Sockaddr for AF_UNSPEC.
		none := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&none)), unsafe.Sizeof(none))
		s.portReleased = errno == 0 && (s.portReleased || localPort(fd) == 0)
		if !s.portReleased {
			return false
		}
		_, err := unix.Read(fd, make([]byte, 1))
		return errors.Is(err, unix.EAGAIN)
	})
}

// localPort returns -1 if it cannot tell.
func localPort(fd int) int {
	switch local, _ := unix.Getsockname(fd); local := local.(type) {
	case *unix.SockaddrInet4:
		return local.Port
	case *unix.SockaddrInet6:
		return local.Port
	}
	return -1
}

// reconnect gives a disconnected socket a peer, and with that a new port. It reports whether it did.
func (s *dnsSocket) reconnect(to netip.AddrPort) bool {
	var peer unix.Sockaddr
	switch addr := to.Addr(); {
	case addr.Is4():
		peer = &unix.SockaddrInet4{Addr: addr.As4(), Port: int(to.Port())}
	case addr.Zone() == "":
		peer = &unix.SockaddrInet6{Addr: addr.As16(), Port: int(to.Port())}
	default:
		return false
	}
	return s.onDescriptor(func(fd int) bool { return unix.Connect(fd, peer) == nil })
}

func (s *dnsSocket) onDescriptor(try func(fd int) bool) (ok bool) {
	raw, err := s.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) { ok = try(int(fd)) })
	return ok && err == nil
}
