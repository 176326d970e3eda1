package uverbs

import (
	"net"
	"net/netip"
)

func (system) Addresses() (ips []netip.Addr, _ error) {
	links, err := net.Interfaces()
	for _, link := range links {
		networks, _ := link.Addrs() // it may just have gone
		for _, network := range networks {
			switch prefix, err := netip.ParsePrefix(network.String()); {
			case err != nil:
			case prefix.Addr().IsLinkLocalUnicast():
				ips = append(ips, prefix.Addr().WithZone(link.Name))
			default:
				ips = append(ips, prefix.Addr())
			}
		}
	}
	return ips, err
}
