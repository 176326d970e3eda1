package netconn

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Pools peek at a socket's descriptor to see whether an idle connection is still good. A stream
// has none, so for the time of each callback a stand-in shows what a socket would: the next bytes,
// the EOF, or nothing yet. Bytes that the callback takes count as read, and nothing can be written.

var (
	errRawWrite = fmt.Errorf("%w: the connection has no descriptor to write to", errors.ErrUnsupported)
	errRawWait  = fmt.Errorf("%w: the connection's descriptor cannot wait for more behind unread bytes", errors.ErrUnsupported)
)

// shownBytes is the most that one callback sees.
const shownBytes = 4 << 10

// SyscallConn implements syscall.Conn.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return rawConn{c}, nil }

type rawConn struct{ *Conn }

// Control gives a TCP socket that is not connected. That takes any option, and refuses all I/O.
func (c rawConn) Control(f func(fd uintptr)) error {
	if c.closed.Load() {
		return c.opError("raw-control", net.ErrClosed)
	}
	return c.opError("raw-control", withUnconnectedSocket(c.stream.RemoteAddr().Addr().Is6(), f))
}

func (c rawConn) Write(func(fd uintptr) bool) error { return c.opError("raw-write", errRawWrite) }

func (c rawConn) Read(f func(fd uintptr) (done bool)) error {
	s, err := takeStandIn()
	if err != nil {
		return c.opError("raw-read", err)
	}
	defer s.release()
	return c.opError("raw-read", c.report("read", c.read(s, f), &c.toldRawReader))
}

func (c rawConn) read(s *standIn, f func(fd uintptr) bool) error {
	if !c.stream.Readable() && f(s.fd()) {
		return nil
	}
	// A callback may pass once, in order to wait. Asked again and again, it would spin.
	for passes := 0; passes < 2; passes++ {
		var (
			done    bool
			unshown error
		)
		err := c.lend(func(arrived []byte) (taken int) {
			if taken, unshown = s.show(arrived[:min(len(arrived), shownBytes)], func() { done = f(s.fd()) }); taken > 0 {
				passes = -1
			}
			return taken
		})
		if err == io.EOF { //nolint:errorlint // a stream never wraps it
			err = s.end()
			done = err == nil && f(s.fd())
		}
		if err = cmp.Or(err, unshown); err != nil || done {
			return err
		}
	}
	return errRawWait
}

// lend waits as Read does, and consumes as many of the next bytes as use returns.
func (c rawConn) lend(use func(arrived []byte) int) (err error) {
	if protected := c.TLS(); protected != nil {
		return protected.Lend(use)
	}
	var view socket.View
	carrier, taken := c.carrier.(InPlace), 0
	if err := carrier.Peek(&view, make([]byte, shownBytes), socket.Copier); err != nil {
		return err
	}
	defer func() { err = carrier.Consume(&view, taken) }() // after a panic too
	taken = use(view.Bytes)
	return nil
}
