package transport

import (
	"context"
	"fmt"
	"net"
	"net/netip"
)

// CheckNetwork accepts the three names of TCP.
func CheckNetwork(network string) error {
	switch network {
	case "tcp", "tcp4", "tcp6":
		return nil
	}
	return fmt.Errorf("%w: use tcp, tcp4 or tcp6", net.UnknownNetworkError(network))
}

// Resolve returns the addresses, at least one, that a host and port stand for on
// a checked network. An empty host is the wildcard.
func Resolve(ctx context.Context, resolver *net.Resolver, network, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil && address != "" {
		return nil, err
	}
	port, err := resolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	if host == "" {
		return []netip.AddrPort{netip.AddrPortFrom(wildcard(network), uint16(port))}, nil
	}
	found, err := lookUp(ctx, resolver, network, host)
	if err != nil {
		return nil, err
	}
	var addresses []netip.AddrPort
	for _, ip := range found {
		ip = ip.Unmap()
		if ip.Is4() && network != "tcp6" || ip.Is6() && network != "tcp4" {
			addresses = append(addresses, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	if len(addresses) == 0 {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: host}
	}
	return addresses, nil
}

// lookUp keeps zones, which LookupNetIP drops. But on tcp4 it must not wait for a name
// server that ignores questions about IPv6.
func lookUp(ctx context.Context, resolver *net.Resolver, network, host string) (ips []netip.Addr, err error) {
	if network == "tcp4" {
		return resolver.LookupNetIP(ctx, "ip4", host)
	}
	found, err := resolver.LookupIPAddr(ctx, host)
	for _, candidate := range found {
		ip, _ := netip.AddrFromSlice(candidate.IP)
		ips = append(ips, ip.Unmap().WithZone(candidate.Zone))
	}
	return ips, err
}

// wildcard returns the address that covers all of a network. On "tcp" that is
// IPv6's, which takes IPv4 too.
func wildcard(network string) netip.Addr {
	if network == "tcp4" {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
