//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// smcNetwork is the kernel's sockets over RDMA.
const smcNetwork = "smc"

// joinSMC gives this host the enterprise ID that both ends of SMC-Rv2 must have.
func joinSMC() error {
	const addID, idAttribute = 10, 1
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	family, err := conn.GetFamily("SMC_GEN_NETLINK")
	if err != nil {
		return err
	}
	id, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: idAttribute, Data: fmt.Appendf(nil, "%-32s\x00", "BENCH")}})
	if err != nil {
		return err
	}
	request := genetlink.Message{Header: genetlink.Header{Command: addID, Version: family.Version}, Data: id}
	_, err = conn.Execute(request, family.ID, netlink.Request|netlink.Acknowledge)
	return err
}

func smcSocket(open func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, unix.IPPROTO_SMC)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := open(fd); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), smcNetwork), nil
}

func listenSMC(host string) (net.Listener, error) {
	file, err := smcSocket(func(fd int) error {
		return errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: netip.MustParseAddr(host).As4()}), unix.Listen(fd, unix.SOMAXCONN))
	})
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}

// smcClient checks the device's packets, because SMC-R falls back to TCP without a word.
func smcClient(address string) (client, error) {
	server := netip.MustParseAddrPort(address)
	seen, err := roceSent()
	return client{
		dial: func() (net.Conn, error) {
			file, err := smcSocket(func(fd int) error {
				return unix.Connect(fd, &unix.SockaddrInet4{Addr: server.Addr().As4(), Port: int(server.Port())})
			})
			if err != nil {
				return nil, err
			}
			defer file.Close()
			return net.FileConn(file)
		},
		check: func() error {
			sent, err := roceSent()
			if err == nil && sent == seen {
				err = errors.New("SMC-R has sent nothing over the device")
			}
			return err
		},
	}, err
}
