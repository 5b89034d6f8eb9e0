//go:build !linux

package rawio

import (
	"errors"
	"syscall"
)

// Read is an ordinary read here.
func Read(fd uintptr, p []byte) (int, error) { return call(syscall.Read, fd, p) }

// Peek is Read, but leaves the data in the socket.
func Peek(fd uintptr, p []byte) (int, error) {
	return call(func(fd int, p []byte) (int, error) {
		n, _, err := syscall.Recvfrom(fd, p, syscall.MSG_PEEK)
		return n, err
	}, fd, p)
}

// Write is an ordinary write here.
func Write(fd uintptr, p []byte) (int, error) { return call(syscall.Write, fd, p) }

// WriteApart is Write here.
func WriteApart(fd uintptr, p []byte) (int, error) { return Write(fd, p) }

func call(transfer func(int, []byte) (int, error), fd uintptr, p []byte) (int, error) {
	for {
		n, err := transfer(int(fd), p)
		if !errors.Is(err, syscall.EINTR) {
			return max(n, 0), err
		}
	}
}
