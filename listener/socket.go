package listener

import (
	"net"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A socketState is what others have set on the TCP socket, that the other transports must follow.
type socketState struct {
	reusePort, ipv6Only bool
}

// network returns the one on which the address covers what it does on the socket.
func (s socketState) network(address *net.TCPAddr) string {
	switch {
	case !address.IP.IsUnspecified():
	case address.IP.To4() != nil:
		return "tcp4"
	case s.ipv6Only:
		return "tcp6"
	}
	return "tcp"
}

func (s socketState) sharing() rsocket.Sharing {
	if s.reusePort {
		return rsocket.ReusedPort
	}
	return rsocket.Exclusive
}

// withDescriptor calls use with a socket's descriptor.
func withDescriptor(socket *net.TCPListener, use func(fd uintptr) error) (failure error) {
	raw, err := socket.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { failure = use(fd) }) != nil {
		return net.ErrClosed // or it was never opened
	}
	return failure
}
