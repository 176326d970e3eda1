package transport

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func (systemTCP) Peek(conn net.Conn, p []byte) (n int, _ error) {
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var failure error
	err = socket.Read(func(fd uintptr) (done bool) {
		n, _, failure = unix.Recvfrom(int(fd), p, unix.MSG_PEEK) // it never sleeps, so no signal interrupts it
		return !errors.Is(failure, unix.EAGAIN)
	})
	switch {
	case err != nil:
		err = errors.Unwrap(err) // it calls the operation "raw-read"
	case failure != nil:
		err = os.NewSyscallError("read", failure)
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	default:
		return n, nil
	}
	return 0, &net.OpError{Op: "read", Net: "tcp", Source: conn.LocalAddr(), Addr: conn.RemoteAddr(), Err: err}
}

func (systemTCP) SetUserTimeout(conn net.Conn, limit time.Duration) error {
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	milliseconds := int(min(limit.Milliseconds(), math.MaxInt32))
	failure := socket.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
	})
	return cmp.Or(failure, os.NewSyscallError("setsockopt", err))
}

// bindSource binds a socket that is about to connect. The IP may be missing.
func bindSource(socket syscall.RawConn, local netip.AddrPort, ipv6 bool) (port uint16, _ error) {
	ip := local.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		if ip = netip.IPv4Unspecified(); ipv6 {
			ip = netip.IPv6Unspecified()
		}
	}
	if ip.Is6() != ipv6 {
		return 0, &net.AddrError{Err: "no suitable address found", Addr: local.String()}
	}
	_, name, err := socketAddress(netip.AddrPortFrom(ip, local.Port()))
	if err != nil {
		return 0, err
	}
	failure := socket.Control(func(fd uintptr) {
		if err = unix.Bind(int(fd), name); err == nil {
			port, err = boundPort(int(fd))
		}
	})
	return port, cmp.Or(failure, os.NewSyscallError("bind", err))
}

func (s systemTCP) Reserve(address netip.AddrPort, ipv6Only bool) (release func(), _ netip.AddrPort, _ error) {
	family, name, err := socketAddress(address)
	if err != nil {
		return nil, address, err
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) && address.Addr() == netip.IPv6Unspecified() && !ipv6Only {
		return s.Reserve(netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port()), false)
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
	return sync.OnceFunc(release), netip.AddrPortFrom(address.Addr(), port), nil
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

func bindExclusive(fd int, name unix.Sockaddr, ipv6Only bool) (port uint16, err error) {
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
	return boundPort(fd)
}

func boundPort(fd int) (port uint16, _ error) {
	name, err := unix.Getsockname(fd)
	switch bound := name.(type) {
	case *unix.SockaddrInet4:
		port = uint16(bound.Port)
	case *unix.SockaddrInet6:
		port = uint16(bound.Port)
	}
	return port, err
}
