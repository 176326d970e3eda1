package shm

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// peerUser returns the effective user that the peer had when it listened or connected.
func peerUser(socket syscall.RawConn) (user int, err error) {
	var credentials *unix.Ucred
	closed := socket.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err = errors.Join(closed, err); err != nil {
		return 0, os.NewSyscallError("getsockopt", err)
	}
	return int(credentials.Uid), nil
}

// sendBell needs no result: a full socket holds bells enough, and the reader of a
// broken one finds that out.
func sendBell(fd uintptr) { _ = unix.Sendto(int(fd), bell, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil) }

func sendWithFile(socket *net.UnixConn, packet []byte, file *os.File) error {
	_, _, err := socket.WriteMsgUnix(packet, unix.UnixRights(int(file.Fd())), nil)
	return err
}

// receiveWithFile reads a packet that must bring exactly one file.
func receiveWithFile(socket *net.UnixConn, limit int) ([]byte, *os.File, error) {
	const descriptorSize = 4
	packet, control := make([]byte, limit), make([]byte, unix.CmsgSpace(descriptorSize))
	n, controlLength, flags, _, err := socket.ReadMsgUnix(packet, control)

	// The kernel has written the control data, and closed the files that did not fit.
	var files []int
	if messages, _ := unix.ParseSocketControlMessage(control[:max(0, controlLength)]); len(messages) > 0 {
		files, _ = unix.ParseUnixRights(&messages[0])
	}
	if err == nil && len(files) == 1 && flags&unix.MSG_CTRUNC == 0 {
		return packet[:n], os.NewFile(uintptr(files[0]), segmentName), nil
	}
	for _, fd := range files {
		_ = unix.Close(fd)
	}
	switch {
	case err != nil:
		return nil, nil, err
	case len(files) == 0 && flags&unix.MSG_CTRUNC != 0:
		return nil, nil, fmt.Errorf("receiving the segment: %w", unix.EMFILE)
	}
	return nil, nil, fmt.Errorf("%w: the request did not bring exactly one segment", unix.EPROTO)
}

// holdPort binds a TCP socket and does not listen, so TCP's diallers are refused.
func holdPort(address netip.AddrPort, ipv6Only bool) (io.Closer, netip.AddrPort, error) {
	family, name, err := socketAddress(address)
	if err != nil {
		return nil, address, err
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) && address.Addr() == netip.IPv6Unspecified() && !ipv6Only {
		return holdPort(netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port()), false)
	} else if err != nil {
		return nil, address, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), "tcp")
	port, err := bindAlone(fd, name, ipv6Only)
	if err != nil {
		_ = socket.Close()
		return nil, address, os.NewSyscallError("bind", err)
	}
	return socket, netip.AddrPortFrom(address.Addr(), uint16(port)), nil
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

func bindAlone(fd int, name unix.Sockaddr, ipv6Only bool) (port int, err error) {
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
