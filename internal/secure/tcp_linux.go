package secure

import "golang.org/x/sys/unix"

// Unacknowledged looks at the state first: a reset leaves the count as it was, but a
// good end must not be taken for one.
func (k kernelQueues) Unacknowledged() (count int, dead bool) {
	open := k.ask(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
		count, dead = int(queued), err != nil || info.State == unix.BPF_TCP_CLOSE
	})
	if !open {
		return Uncounted, true
	}
	return count, dead
}
