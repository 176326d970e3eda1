package secure

import "golang.org/x/sys/unix"

func (t tcp) Unread() bool {
	return t.ask(func(fd int) bool {
		queued, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ)
		return queued > 0
	})
}

// stillSending looks at the state too, since a reset leaves the count as it was.
func (t tcp) stillSending() bool {
	return t.ask(func(fd int) bool {
		queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return queued > 0 && err == nil && info.State != unix.BPF_TCP_CLOSE
	})
}

// ask gives false for a socket that is closed.
func (t tcp) ask(question func(fd int) bool) (answer bool) {
	if raw, err := t.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { answer = question(int(fd)) })
	}
	return answer
}
