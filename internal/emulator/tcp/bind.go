package tcp

import (
	"net/netip"
	"os"
	"slices"
	"syscall"
)

// Linux's range of ephemeral ports.
const firstEphemeral, ephemeralPorts = 32768, 28232

// A binding holds a port for a listener, a dialler or a reservation. Connections that were
// accepted hold none, as with SO_REUSEADDR.
type binding struct {
	address  netip.AddrPort
	ipv6Only bool
	listener *listener // nil unless it listens
}

func (b *binding) covers(ip netip.Addr) bool {
	own := b.address.Addr()
	return own == ip || own.IsUnspecified() && (own.Is4() == ip.Is4() || own.Is6() && !b.ipv6Only)
}

func (h *Host) bind(address netip.AddrPort, ipv6Only bool) (*binding, error) {
	ip := address.Addr()
	b := &binding{address: address, ipv6Only: ipv6Only}
	if address.Port() == 0 {
		b.address = netip.AddrPortFrom(ip, h.freePort())
	}
	port := b.address.Port()
	clashes := func(other *binding) bool { return other.covers(ip) || b.covers(other.address.Addr()) }
	switch {
	case h.dead:
		return nil, os.NewSyscallError("bind", syscall.ENETDOWN)
	case !ip.IsUnspecified() && h.interfaces[ip] == nil:
		return nil, os.NewSyscallError("bind", syscall.EADDRNOTAVAIL)
	case port == 0 || slices.ContainsFunc(h.bindings[port], clashes):
		return nil, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	h.bindings[port] = append(h.bindings[port], b)
	return b, nil
}

// freePort goes through the whole range before it reuses a port. It returns 0 if none is free.
func (h *Host) freePort() uint16 {
	for range ephemeralPorts {
		h.lastPort = firstEphemeral + (h.lastPort+1-firstEphemeral)%ephemeralPorts
		if len(h.bindings[h.lastPort]) == 0 {
			return h.lastPort
		}
	}
	return 0
}

func (h *Host) unbind(b *binding) {
	port := b.address.Port()
	h.bindings[port] = slices.DeleteFunc(h.bindings[port], func(other *binding) bool { return other == b })
	if len(h.bindings[port]) == 0 {
		delete(h.bindings, port)
	}
}

// listenerAt returns nil if nobody listens.
func (h *Host) listenerAt(address netip.AddrPort) *listener {
	for _, b := range h.bindings[address.Port()] {
		if b.covers(address.Addr()) {
			return b.listener
		}
	}
	return nil
}

// Reserve implements transport.TCPStack.
func (h *Host) Reserve(address netip.AddrPort, ipv6Only bool) (release func(), _ netip.AddrPort, _ error) {
	defer h.lock()()
	b, err := h.bind(address, ipv6Only)
	if err != nil {
		return nil, address, err
	}
	return func() {
		defer h.lock()()
		h.unbind(b)
	}, b.address, nil
}
