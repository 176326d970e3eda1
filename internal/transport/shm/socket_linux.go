package shm

import (
	"errors"
	"fmt"
	"net"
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

// sendDoorbell needs no result: a full socket holds doorbells enough, and the reader of a
// broken one finds that out.
func sendDoorbell(fd uintptr) {
	_ = unix.Sendto(int(fd), doorbell, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil)
}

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
