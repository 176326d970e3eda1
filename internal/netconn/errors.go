package netconn

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Each of these methods uses c after the stream's call has returned. That is what keeps
// the collector from closing a connection on which a goroutine is blocked.

// ReadError wraps an error of reading as package net does. EOF stays bare.
func (c *Conn) ReadError(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // a stream never wraps it
		return err
	}
	return c.opError("read", c.report("read", err, &c.toldReader))
}

// WriteError wraps an error of writing. As on a socket, it is EPIPE once any call
// has reported the failure.
func (c *Conn) WriteError(err error) error {
	if err == nil {
		return nil
	}
	if errno, detail := explain(err); errno != 0 {
		if errno != syscall.EPIPE && c.toldAnybody.Swap(true) {
			errno = syscall.EPIPE
		}
		err = syscallError("write", errno, detail)
	}
	return c.opError("write", err)
}

// report gives a timeout only once, or a loop that retries timeouts would never end.
// A socket goes on with EOF, which would pass a truncated stream off as whole.
func (c *Conn) report(call string, err error, told *atomic.Bool) error {
	errno, detail := explain(err)
	if errno == 0 {
		return err
	}
	c.toldAnybody.Store(true)
	if told.Swap(true) && errno == syscall.ETIMEDOUT {
		errno = syscall.ECONNRESET
	}
	return syscallError(call, errno, detail)
}

// closeError keeps the errno whoever has been told, since nobody retries a Close.
func (c *Conn) closeError(err error) error {
	if errno, detail := explain(err); errno != 0 {
		err = syscallError("close", errno, detail)
	}
	return c.opError("close", err)
}

func (c *Conn) shutdownError(err error) error {
	if errno, detail := explain(err); errno != 0 {
		err = syscallError("shutdown", syscall.ENOTCONN, detail)
	}
	return c.opError("close", err)
}

// Error wraps an error of any other operation.
func (c *Conn) Error(op string, err error) error {
	if _, failed := errors.AsType[*socket.Error](err); failed {
		err = c.report(op, err, &c.toldAnybody)
	}
	return c.opError(op, err)
}

func (c *Conn) setError(err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: "set", Net: c.network, Addr: c.LocalAddr(), Err: err}
}

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// explain returns zero unless the error is a *socket.Error, or the kernel's.
func explain(err error) (errno syscall.Errno, detail string) {
	if failure, ok := errors.AsType[*socket.Error](err); ok {
		err, detail = failure.Unwrap(), failure.Detail()
	} else if _, ok := errors.AsType[*os.SyscallError](err); !ok {
		return 0, ""
	}
	errno, _ = errors.AsType[syscall.Errno](err)
	return errno, detail
}

// syscallError puts the detail first, so that programs which know a socket's errors
// by their types or by their last words know this one too.
func syscallError(call string, errno syscall.Errno, detail string) error {
	if detail != "" {
		call = detail + ": " + call
	}
	return os.NewSyscallError(call, errno)
}
