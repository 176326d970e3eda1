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
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// reasons chains those of the first transports, in their order.
func (p *dialPlan) reasons(failures []dial.Failure) (chain *fallback.Reason) {
	for turn := len(failures) - 1; turn >= 0; turn-- {
		reason := p.Transports[turn].Reason(failures[turn].Err)
		chain = &fallback.Reason{Cause: reason.Cause, Err: reason.Err, Next: chain}
	}
	return chain
}

// errorOf gives the last failure the shape that package net would. It holds a
// *fallback.Reason unless that transport is itself a fallback.
func (p *dialPlan) errorOf(ctx context.Context, failures []dial.Failure) error {
	t, last := p.Transports[len(failures)-1], failures[len(failures)-1]
	if forbidden, ok := errors.AsType[*dial.Forbidden](last.Err); ok {
		return forbidden.Err
	}
	reason := t.Reason(last.Err)
	switch properties := t.Properties(); {
	case transport.IsFatal(last.Err):
		return p.opError(last.Remote, last.Err)
	case last.Pending && ctx.Err() != nil, len(failures) < len(p.Transports):
		return p.opError(last.Remote, &interruption{ctx.Err(), reason})
	case properties.Native:
		return last.Err
	case properties.IsFallback():
		return p.opError(last.Remote, asConnectError(last.Err))
	}
	return p.opError(last.Remote, &fallback.Reason{Cause: reason.Cause, Err: asConnectError(reason.Err)})
}

func (p *dialPlan) opError(remote netip.AddrPort, err error) error {
	return &net.OpError{Op: "dial", Net: p.Network, Source: p.Source(), Addr: net.TCPAddrFromAddrPort(remote), Err: err}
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
