//go:build !linux

package transport

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

func (systemTCP) Reserve(address netip.AddrPort, _ bool) (release func(), _ netip.AddrPort, _ error) {
	return nil, address, errors.ErrUnsupported
}

func (systemTCP) Peek(net.Conn, []byte) (int, error) { return 0, errors.ErrUnsupported }

func (systemTCP) SetUserTimeout(net.Conn, time.Duration) error { return errors.ErrUnsupported }

func bindSource(syscall.RawConn, netip.AddrPort, bool) (uint16, error) {
	return 0, errors.ErrUnsupported
}
