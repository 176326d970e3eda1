//go:build linux || darwin || freebsd

package listener

import (
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// inspect also refuses a socket that cannot accept.
func inspect(socket *net.TCPListener) (state socketState, _ error) {
	err := withDescriptor(socket, func(fd uintptr) error {
		// macOS cannot tell.
		if listening, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err == nil && listening == 0 {
			return errNotListening
		}
		isSet := func(level, option int) bool {
			value, err := unix.GetsockoptInt(int(fd), level, option)
			return err == nil && value != 0
		}
		state = socketState{reusePort: isSet(unix.SOL_SOCKET, unix.SO_REUSEPORT), ipv6Only: isSet(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)}
		return nil
	})
	return state, err
}

// setNonblocking undoes what a call of Fd on the socket's File has done.
func setNonblocking(socket *net.TCPListener) error {
	return withDescriptor(socket, func(fd uintptr) error { return unix.SetNonblock(int(fd), true) })
}

// duplicate is not the socket's own File, whose Fd, which os/exec calls, puts all copies of the
// socket in blocking mode. Close would then wait for the next client.
func duplicate(socket *net.TCPListener) (file *os.File, _ error) {
	err := withDescriptor(socket, func(fd uintptr) error {
		copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			file = os.NewFile(uintptr(copied), "tcp:"+socket.Addr().String())
		}
		return os.NewSyscallError("fcntl", err)
	})
	return file, err
}
