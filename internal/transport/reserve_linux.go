package transport

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ReserveTCPPort binds a TCP socket and does not listen, so TCP's diallers are refused.
// It returns the address that it has bound.
func ReserveTCPPort(address netip.AddrPort, ipv6Only bool) (release func(), _ netip.AddrPort, _ error) {
	family, name, err := socketAddress(address)
	if err != nil {
		return nil, address, err
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) && address.Addr() == netip.IPv6Unspecified() && !ipv6Only {
		return ReserveTCPPort(netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port()), false)
	} else if err != nil {
		return nil, address, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), "tcp")
	port, err := bindExclusive(fd, name, ipv6Only)
	if err != nil {
		_ = socket.Close()
		return nil, address, os.NewSyscallError("bind", err)
	}
	release = func() {
		// A child that is between fork and exec has the socket too.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		_ = socket.Close()
	}
	return sync.OnceFunc(release), netip.AddrPortFrom(address.Addr(), uint16(port)), nil
}

func socketAddress(address netip.AddrPort) (family int, _ unix.Sockaddr, _ error) {
	ip, port := address.Addr(), int(address.Port())
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}, nil
	}
	name := &unix.SockaddrInet6{Addr: ip.As16(), Port: port}
	if ip.Zone() != "" {
		link, err := net.InterfaceByName(ip.Zone())
		if err != nil {
			return 0, nil, err
		}
		name.ZoneId = uint32(link.Index)
	}
	return unix.AF_INET6, name, nil
}

func bindExclusive(fd int, name unix.Sockaddr, ipv6Only bool) (port int, err error) {
	set := func(level, option int, on bool) error {
		if on {
			return unix.SetsockoptInt(fd, level, option, 1)
		}
		return unix.SetsockoptInt(fd, level, option, 0)
	}
	if _, ipv6 := name.(*unix.SockaddrInet6); ipv6 {
		if err := set(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, ipv6Only); err != nil {
			return 0, err
		}
	}
	// SO_REUSEADDR gets past an earlier server's connections. But while it is set
	// on a socket that does not listen, anybody can take the port.
	if err = unix.Bind(fd, name); errors.Is(err, unix.EADDRINUSE) {
		err = errors.Join(
			set(unix.SOL_SOCKET, unix.SO_REUSEADDR, true), unix.Bind(fd, name), set(unix.SOL_SOCKET, unix.SO_REUSEADDR, false))
	}
	if err != nil {
		return 0, err
	}
	switch name, err = unix.Getsockname(fd); bound := name.(type) {
	case *unix.SockaddrInet4:
		port = bound.Port
	case *unix.SockaddrInet6:
		port = bound.Port
	}
	return port, err
}
