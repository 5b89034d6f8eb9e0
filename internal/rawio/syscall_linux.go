package rawio

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Read is one read(2) of a non-blocking socket. It returns EAGAIN if there is nothing to read, and never EINTR.
func Read(fd uintptr, p []byte) (int, error) { return call(unix.SYS_RECVFROM, fd, p, 0) }

// Peek is Read, but leaves the data in the socket.
func Peek(fd uintptr, p []byte) (int, error) { return call(unix.SYS_RECVFROM, fd, p, unix.MSG_PEEK) }

// Write is one write(2) to a non-blocking socket. It returns EAGAIN if there is no room, and never EINTR.
func Write(fd uintptr, p []byte) (int, error) { return call(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL) }

// WriteApart is Write, but the kernel adds no later write to the same TCP segment.
func WriteApart(fd uintptr, p []byte) (int, error) {
	return call(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL|unix.MSG_EOR)
}

func call(trap, fd uintptr, p []byte, flags uintptr) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags|unix.MSG_DONTWAIT, 0, 0)
		switch errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}
