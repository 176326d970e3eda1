//go:build !linux

package endpoint

import (
	"errors"
	"net/netip"
)

// HoldPort needs Linux.
func HoldPort(address netip.AddrPort, _ bool) (release func(), _ netip.AddrPort, _ error) {
	return nil, address, errors.ErrUnsupported
}
