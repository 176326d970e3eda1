//go:build unix

package netconn

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A standIn is a pair of sockets, of which a callback sees one, and can only read it.
type standIn struct {
	shown, feed int
	spent       bool
	cleanup     runtime.Cleanup
}

// standIns keeps empty ones, since a pool peeks before each statement.
var standIns sync.Pool

func takeStandIn() (*standIn, error) {
	if s, ok := standIns.Get().(*standIn); ok {
		return s, nil
	}
	syscall.ForkLock.RLock() // not every system has SOCK_CLOEXEC
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	if syscall.ForkLock.RUnlock(); err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	s := &standIn{shown: pair[0], feed: pair[1]}
	s.cleanup = runtime.AddCleanup(s, closePair, pair)
	return s, errors.Join(unix.SetNonblock(s.shown, true), unix.SetNonblock(s.feed, true), unix.Shutdown(s.shown, unix.SHUT_WR))
}

func closePair(pair [2]int) { _, _ = unix.Close(pair[0]), unix.Close(pair[1]) }

func (s *standIn) fd() uintptr { return uintptr(s.shown) }

// show has bytes waiting while look runs, and returns how many that has read.
func (s *standIn) show(bytes []byte, look func()) (taken int, _ error) {
	s.spent = true // so that no other connection's callback can ever see them
	fed, err := unix.Write(s.feed, bytes)
	if err != nil {
		return 0, os.NewSyscallError("write", err)
	}
	look()
	left, err := unix.Read(s.shown, make([]byte, fed))
	if errors.Is(err, unix.EAGAIN) {
		return fed, nil
	} else if err != nil {
		return 0, os.NewSyscallError("read", err)
	}
	return fed - left, nil
}

// end shows the EOF.
func (s *standIn) end() error {
	s.spent = true
	return os.NewSyscallError("shutdown", unix.Shutdown(s.feed, unix.SHUT_WR))
}

func (s *standIn) release() {
	if !s.spent {
		standIns.Put(s)
		return
	}
	s.cleanup.Stop()
	closePair([2]int{s.shown, s.feed})
}

func withUnconnectedSocket(ipv6 bool, f func(fd uintptr)) error {
	family := unix.AF_INET
	if ipv6 {
		family = unix.AF_INET6
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	if syscall.ForkLock.RUnlock(); err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	f(uintptr(fd))
	return nil
}
