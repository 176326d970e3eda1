package cm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Linux's sockaddr_in and sockaddr_in6. Both start with the family, in host
// order, and the port, big-endian.
const (
	familyIPv4, sizeIPv4 = 2, 16
	familyIPv6, sizeIPv6 = 10, 28

	portAt  = 2
	ipv4At  = 4
	ipv6At  = 8
	scopeAt = 24
)

// encodeAddress also returns the size, which the kernel wants exactly.
func encodeAddress(address netip.AddrPort) (raw uverbs.Sockaddr, size uint16, err error) {
	ip := address.Addr().Unmap()
	if !ip.IsValid() {
		return raw, 0, errors.New("the address has no IP")
	}
	binary.BigEndian.PutUint16(raw[portAt:], address.Port())
	if ip.Is4() {
		binary.NativeEndian.PutUint16(raw[:], familyIPv4)
		copy(raw[ipv4At:], ip.AsSlice())
		return raw, sizeIPv4, nil
	}
	scope, err := zoneIndex(ip.Zone())
	binary.NativeEndian.PutUint16(raw[:], familyIPv6)
	copy(raw[ipv6At:], ip.AsSlice())
	binary.NativeEndian.PutUint32(raw[scopeAt:], scope)
	return raw, sizeIPv6, err
}

func decodeAddress(raw *uverbs.Sockaddr) netip.AddrPort {
	var ip netip.Addr
	switch binary.NativeEndian.Uint16(raw[:]) {
	case familyIPv4:
		ip = netip.AddrFrom4([4]byte(raw[ipv4At:]))
	case familyIPv6:
		ip = netip.AddrFrom16([16]byte(raw[ipv6At:]))
		if ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(zoneName(binary.NativeEndian.Uint32(raw[scopeAt:])))
		}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(raw[portAt:]))
}

func zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index), nil
	}
	index, err := strconv.ParseUint(zone, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("the zone %q names no interface", zone)
	}
	return uint32(index), nil
}

func zoneName(index uint32) string {
	if index == 0 {
		return ""
	}
	if link, err := net.InterfaceByIndex(int(index)); err == nil {
		return link.Name
	}
	return strconv.FormatUint(uint64(index), 10)
}

// A binding is the addresses and the device that the kernel has given an id.
type binding struct {
	local, remote netip.AddrPort
	deviceIndex   uint32
}

func (i *id) binding(ctx context.Context) (binding, error) {
	var response uverbs.CMQueryAddrResponse
	err := i.command(ctx, "query", uverbs.CMQuery, uverbs.Bytes(&uverbs.CMQueryRequest{ID: i.number}), uverbs.Bytes(&response))
	local, remote := decodeAddress(&response.SrcAddr), decodeAddress(&response.DstAddr)
	return binding{withZone(local, local.Addr()), withZone(remote, local.Addr()), response.IbdevIndex}, err
}

// withZone gives a link-local address the zone that the kernel leaves out of
// incoming requests: the interface that has our own address.
func withZone(address netip.AddrPort, own netip.Addr) netip.AddrPort {
	ip := address.Addr()
	if !ip.Is6() || !ip.IsLinkLocalUnicast() || ip.Zone() != "" {
		return address
	}
	links, _ := net.Interfaces()
	for _, link := range links {
		addresses, _ := link.Addrs()
		for _, candidate := range addresses {
			if network, ok := candidate.(*net.IPNet); ok && network.IP.Equal(own.AsSlice()) {
				return netip.AddrPortFrom(ip.WithZone(link.Name), address.Port())
			}
		}
	}
	return address
}
