package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// The names of sockets. Abstract ones leave no file behind, and belong to a
// network namespace as IP addresses do.
const (
	socketType     = "unixpacket"
	listenerPrefix = "@rdmaconn/shm/"
	// A dialler's socket is named too, so that the kernel keeps ports distinct.
	diallerPrefix = "@rdmaconn/shm-from/"
)

// Diallers' ports lie below those that Linux gives to TCP's.
const firstPort, portCount = 1 << 10, 1<<15 - 1<<10

var (
	errElsewhere = errors.New("the address is not one of this host's")
	loopback4    = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

func socketNamed(name string) *net.UnixAddr { return &net.UnixAddr{Net: socketType, Name: name} }

func exactName(address netip.AddrPort) string { return listenerPrefix + address.String() }
func bothFamiliesName(port uint16) string     { return fmt.Sprintf("%s*:%d", listenerPrefix, port) }

func listenerName(address netip.AddrPort, ipv6Only bool) string {
	if address.Addr() == netip.IPv6Unspecified() && !ipv6Only {
		return bothFamiliesName(address.Port())
	}
	return exactName(address)
}

// namesServing lists the listeners that could serve an address of this host, the
// most specific first.
func namesServing(address netip.AddrPort) []string {
	wildcard := netip.IPv6Unspecified()
	if address.Addr().Is4() {
		wildcard = netip.IPv4Unspecified()
	}
	return []string{exactName(address), exactName(netip.AddrPortFrom(wildcard, address.Port())), bothFamiliesName(address.Port())}
}

func diallerAddress(socket net.Addr) (netip.AddrPort, error) {
	if named, _ := socket.(*net.UnixAddr); named != nil {
		if address, ours := strings.CutPrefix(named.Name, diallerPrefix); ours {
			return netip.ParseAddrPort(address)
		}
	}
	return netip.AddrPort{}, errors.New("the dialler's socket is not named after an address")
}

// requireOwn keeps a wildcard listener from answering for other hosts.
func requireOwn(ip netip.Addr) error {
	if ip.IsLoopback() {
		return nil
	}
	list := net.InterfaceAddrs
	if ip.Zone() != "" {
		link, err := net.InterfaceByName(ip.Zone())
		if err != nil {
			return err
		}
		list = link.Addrs
	}
	own, err := list()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(own, func(address net.Addr) bool {
		prefix, ok := address.(*net.IPNet)
		return ok && prefix.IP.Equal(ip.AsSlice())
	}) {
		return errElsewhere
	}
	return nil
}

// sourceFor is the IP that the kernel would dial one of this host's own from.
func sourceFor(remote netip.Addr) netip.Addr {
	if remote.Is4() && remote.IsLoopback() {
		return loopback4
	}
	return remote
}

func anyPort() uint16 { return firstPort + rand.N[uint16](portCount) }
