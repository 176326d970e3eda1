//go:build !linux && !darwin && !freebsd

package listener

import (
	"errors"
	"net"
	"os"
)

func inspect(socket *net.TCPListener) (socketState, error) {
	return socketState{}, withDescriptor(socket, func(uintptr) error { return nil })
}

func setNonblocking(*net.TCPListener) error { return nil }

func duplicate(socket *net.TCPListener) (*os.File, error) {
	file, err := socket.File()
	return file, errors.Unwrap(err)
}
