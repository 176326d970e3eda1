package verbs

import (
	"errors"
	"iter"
	"net/netip"
	"slices"
	"syscall"
)

// A loopback leads from a port to itself, or ought to: a GID stays in the table
// while its VLAN is down, and one in a VRF may have no route to itself.
type loopback struct {
	path      Path
	mtu       MTU
	pkeyIndex uint16
}

// A deadEnd is a failure that may be the loopback's, and not the device's.
type deadEnd struct{ error }

func (e deadEnd) Unwrap() error { return e.error }

// unrouted says that the kernel would not even let a queue pair take the path.
func (e deadEnd) unrouted() bool {
	errno, _ := errors.AsType[syscall.Errno](e.error)
	return slices.Contains([]syscall.Errno{syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EADDRNOTAVAIL}, errno)
}

// loopbacks gives the likeliest of each port first, and looks no further than it
// is asked to. A port that has none may say why, with ErrNoPort.
func (d *Device) loopbacks() iter.Seq2[loopback, error] {
	return func(yield func(loopback, error) bool) {
		for number := range d.limits.Ports {
			if !d.loopbacksOn(Port(number+1), yield) {
				return
			}
		}
	}
}

func (d *Device) loopbacksOn(port Port, yield func(loopback, error) bool) (more bool) {
	info, err := d.QueryPort(port)
	route := loopback{path: Path{Port: port, DestLID: info.LID}, mtu: info.MTU}
	switch {
	case err != nil:
	case !info.Active || !info.Ethernet && info.LID == 0:
		return true
	case !info.Ethernet:
		route.pkeyIndex, err = d.fullMembership(port)
	}
	if err != nil || !info.GlobalOnly {
		return yield(route, err)
	}

	more = true
	offer := func(entry GIDEntry) bool {
		route.path.Global, route.path.DestGID, route.path.SourceGIDIndex, route.path.HopLimit = true, entry.GID, entry.Index, 1
		more = yield(route, nil)
		return more
	}
	var unlikely []GIDEntry
	err = d.eachGID(port, func(entry GIDEntry) bool {
		if info.Ethernet && entry.fitness() < fitForConnections {
			unlikely = append(unlikely, entry)
			return true
		}
		return offer(entry)
	})
	if err != nil {
		return yield(route, err)
	}
	slices.SortStableFunc(unlikely, func(a, b GIDEntry) int { return b.fitness() - a.fitness() })
	for i := 0; more && i < len(unlikely); i++ {
		offer(unlikely[i])
	}
	return more
}

const fitForConnections = 3

// fitness prefers the addresses that connections use. The link-local one comes
// from the MAC address, and the interface need not have it.
func (e GIDEntry) fitness() (score int) {
	if !netip.AddrFrom16(e.GID).IsLinkLocalUnicast() {
		score += 2
	}
	if e.RoCEv2 {
		score++
	}
	return score
}
