package rconn

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// isFatal knows the errors that a fallback would hide from a user who has to mend them.
func isFatal(err error) bool { return errors.Is(err, secure.ErrUntrusted) || qpstream.BeyondLimit(err) }

// reasons chains those of the first transports, in their order.
func (a *attempt) reasons(failures []dial.Failure) (chain *fallback.Reason) {
	for turn := len(failures) - 1; turn >= 0; turn-- {
		reason := dialers[a.transports[turn]].explain(failures[turn].Err)
		chain = &fallback.Reason{Cause: reason.Cause, Err: reason.Err, Next: chain}
	}
	return chain
}

// errorOf gives the last failure the shape that package net would.
func (a *attempt) errorOf(ctx context.Context, failures []dial.Failure) error {
	transport, last := a.transports[len(failures)-1], failures[len(failures)-1]
	reason := dialers[transport].explain(last.Err)
	switch {
	case isFatal(last.Err):
		return a.opError(last.Remote, last.Err)
	case last.Pending && ctx.Err() != nil, len(failures) < len(a.transports):
		return a.opError(last.Remote, &interruption{ctx.Err(), reason})
	case transport == TCP:
		return last.Err
	case transport == QUIC:
		return a.opError(last.Remote, asConnectError(last.Err))
	}
	return a.opError(last.Remote, &fallback.Reason{Cause: reason.Cause, Err: asConnectError(reason.Err)})
}

func (a *attempt) opError(remote netip.AddrPort, err error) error {
	return &net.OpError{Op: "dial", Net: a.network, Source: a.source(), Addr: net.TCPAddrFromAddrPort(remote), Err: err}
}

// An interruption is the end of a dial's context, in package net's words.
type interruption struct {
	ended error
	// why says what the dial was waiting for, and may be nil.
	why *fallback.Reason
}

func (e *interruption) Error() string {
	text := "operation was canceled"
	if e.Timeout() {
		text = os.ErrDeadlineExceeded.Error()
	}
	if e.why != nil {
		text = e.why.Error() + ": " + text
	}
	return text
}

func (e *interruption) Timeout() bool   { return errors.Is(e.ended, context.DeadlineExceeded) }
func (e *interruption) Temporary() bool { return e.Timeout() }

// Unwrap leaves the reason out of a cancellation, which is no fault of the peer's.
func (e *interruption) Unwrap() []error {
	switch {
	case !e.Timeout():
		return []error{e.ended}
	case e.why == nil:
		return []error{e.ended, os.ErrDeadlineExceeded}
	}
	return []error{e.ended, os.ErrDeadlineExceeded, e.why}
}

// A connectError is an error that also has the type and the words of connect(2)'s.
type connectError struct {
	cause error
	errno syscall.Errno
}

func asConnectError(err error) error {
	for _, errno := range []syscall.Errno{syscall.ECONNREFUSED, syscall.ETIMEDOUT} {
		if errors.Is(err, errno) {
			return &connectError{err, errno}
		}
	}
	return err
}

func (e *connectError) Error() string {
	if text := e.cause.Error(); strings.Contains(text, e.errno.Error()) {
		return text
	}
	return e.cause.Error() + ": " + e.errno.Error()
}

func (e *connectError) Unwrap() []error {
	return []error{os.NewSyscallError("connect", e.errno), e.cause}
}
func (e *connectError) Timeout() bool   { return e.errno.Timeout() }
func (e *connectError) Temporary() bool { return e.Timeout() }
