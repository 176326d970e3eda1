package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// resolve asks once for all transports.
func (p Plan) resolve(ctx context.Context) ([]netip.AddrPort, error) {
	remotes, err := transport.Resolve(ctx, p.Resolver, p.Network, p.Address)
	if err != nil {
		return nil, err
	}
	if remotes = slices.DeleteFunc(remotes, p.wrongFamily); len(remotes) == 0 {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: p.localIP().String()}
	}
	return remotes, nil
}

func (p Plan) localIP() netip.Addr { return p.Local.AddrPort().Addr().Unmap() }

func (p Plan) wrongFamily(remote netip.AddrPort) bool {
	local := p.localIP()
	return local.IsValid() && !local.IsUnspecified() && !remote.Addr().IsUnspecified() && local.Is4() != remote.Addr().Is4()
}

// interleaved has the families take turns, so that a broken one holds up little. As in
// package net, a wildcard stands for this host.
func (d *dial) interleaved() (list []netip.AddrPort) {
	var remotes []netip.AddrPort
	for _, remote := range d.remotes {
		if !remote.Addr().IsUnspecified() {
			remotes = append(remotes, remote)
			continue
		}
		if d.Network != "tcp6" {
			remotes = append(remotes, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), remote.Port()))
		}
		if remote.Addr().Is6() {
			remotes = append(remotes, netip.AddrPortFrom(netip.IPv6Loopback(), remote.Port()))
		}
	}
	first, second := byFamily(remotes)
	for i := range max(len(first), len(second)) {
		if i < len(first) {
			list = append(list, first[i])
		}
		if i < len(second) {
			list = append(list, second[i])
		}
	}
	return list
}

// byFamily returns the addresses of the first one's family, and the others.
func byFamily(remotes []netip.AddrPort) (first, second []netip.AddrPort) {
	for _, remote := range remotes {
		if remote.Addr().Is4() == remotes[0].Addr().Is4() {
			first = append(first, remote)
		} else {
			second = append(second, remote)
		}
	}
	return first, second
}
