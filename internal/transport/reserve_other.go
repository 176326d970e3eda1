//go:build !linux

package transport

import (
	"errors"
	"net/netip"
)

// ReserveTCPPort needs Linux.
func ReserveTCPPort(address netip.AddrPort, _ bool) (release func(), _ netip.AddrPort, _ error) {
	return nil, address, errors.ErrUnsupported
}
