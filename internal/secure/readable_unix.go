//go:build unix

package secure

import (
	"errors"

	"golang.org/x/sys/unix"
)

func (k kernelQueues) Readable() (ready bool) {
	open := k.ask(func(fd int) {
		// Unlike a peek, this leaves a reset for the Read to find.
		count, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			count, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		}
		ready = count > 0
	})
	return ready || !open
}

func (k kernelQueues) ask(question func(fd int)) (open bool) {
	raw, err := k.conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { question(int(fd)) }) == nil
}
