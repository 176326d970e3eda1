//go:build unix

package main

import (
	"errors"
	"net"
	"syscall"
)

// isDisconnected reports whether a side is a TCP socket that was reset, or has
// ended in both directions.
func isDisconnected(side duplex) bool {
	tcp, ok := side.(*net.TCPConn)
	if !ok {
		return false
	}
	raw, err := tcp.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, err = syscall.Getpeername(int(fd)) })
	}
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.EINVAL) // the latter on macOS
}
