//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A channelFile is a completion channel, or a device's asynchronous events.
//
// Go's poller would wake a thread for each event, even one that ReadOnThread takes. So it watches
// only an epoll of our own, which the channel leaves for as long as it is read that way.
type channelFile struct {
	*os.File // the epoll
	// epoll keeps all three descriptors open during a call, since the others are closed after it.
	epoll              syscall.RawConn
	channel, interrupt int
	read               func(record []byte) error
	close              func() error

	// These are made once, so that a wait allocates nothing.
	tryRead         func(epoll uintptr) bool
	block, postWake func(epoll uintptr)

	// These are the reader's.
	watched bool
	record  []byte
	limit   unix.Timespec
	outcome error
}

// WatchEvents returns a file for an event descriptor. read takes one record, or gives EAGAIN.
// release is called once, when no read can follow: by Close, or at once if there is an error.
func WatchEvents(fd int, read func(record []byte) error, release func() error) (ThreadFile, error) {
	interrupt, noEventfd := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	epoll, noEpoll := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	c := &channelFile{channel: fd, interrupt: interrupt, read: read}
	// os.NewFile hands a descriptor to Go's poller only if it does not block.
	if err := cmp.Or(noEventfd, noEpoll, c.watch(epoll, true), unix.SetNonblock(fd, true), unix.SetNonblock(epoll, true)); err != nil {
		_, _, _ = release(), unix.Close(interrupt), unix.Close(epoll) // these may be -1
		return nil, fmt.Errorf("watching a device's events: %w", err)
	}
	c.File = os.NewFile(uintptr(epoll), "RDMA events")
	c.close = sync.OnceValue(func() error {
		c.Interrupt()
		// Close of a file that Go polls waits for the calls that are using it.
		return errors.Join(c.File.Close(), release(), unix.Close(interrupt))
	})
	c.epoll, _ = c.SyscallConn() // it fails only for a nil file
	c.tryRead = func(epoll uintptr) bool {
		if c.outcome = c.watch(int(epoll), true); c.outcome == nil {
			c.outcome = c.read(c.record)
		}
		return !errors.Is(c.outcome, unix.EAGAIN)
	}
	c.block = func(epoll uintptr) {
		if c.outcome = c.watch(int(epoll), false); c.outcome == nil {
			c.outcome = c.readBlocking()
		}
	}
	c.postWake = func(uintptr) {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(c.interrupt, one[:]) // its count cannot overflow
	}
	return c, nil
}

func (c *channelFile) watch(epoll int, wanted bool) error {
	if c.watched == wanted {
		return nil
	}
	operation := unix.EPOLL_CTL_DEL
	if wanted {
		operation = unix.EPOLL_CTL_ADD
	}
	err := unix.EpollCtl(epoll, operation, c.channel, &unix.EpollEvent{Events: unix.EPOLLIN})
	if err == nil {
		c.watched = wanted
	}
	return err
}

func (c *channelFile) Read(record []byte) (int, error) {
	c.record = record
	if err := c.epoll.Read(c.tryRead); err != nil {
		return 0, err
	}
	if c.outcome != nil {
		return 0, c.outcome
	}
	return len(record), nil
}

func (c *channelFile) ReadOnThread(record []byte, limit time.Duration) error {
	c.record, c.limit = record, unix.NsecToTimespec(int64(limit))
	if err := c.epoll.Control(c.block); err != nil {
		return err
	}
	return c.outcome
}

func (c *channelFile) readBlocking() error {
	files := [...]unix.PollFd{{Fd: int32(c.channel), Events: unix.POLLIN}, {Fd: int32(c.interrupt), Events: unix.POLLIN}}
	switch ready, err := unix.Ppoll(files[:], &c.limit, nil); {
	case errors.Is(err, unix.EINTR):
		return ErrInterrupted
	case err != nil:
		return err
	case ready == 0:
		return os.ErrDeadlineExceeded
	case files[0].Revents == 0:
		var count [8]byte
		_, _ = unix.Read(c.interrupt, count[:]) // it is readable, and nobody else reads it
		return ErrInterrupted
	}
	return c.read(c.record)
}

func (c *channelFile) Interrupt() { _ = c.epoll.Control(c.postWake) } // a closed file has no reader

// Close returns when the file is closed, even if another call is closing it.
func (c *channelFile) Close() error { return c.close() }
