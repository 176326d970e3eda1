// Package remote lets a test hold listeners and connections that are in another
// process, which may be on another host. An Agent there makes each call on the
// real thing, and a Host here dresses the results as net.Listener and net.Conn.
//
// They talk net/rpc, over a channel of their own. The exported types of this file
// are its messages.
package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A Handle names a listener or connection of an agent.
type Handle int

// Options are the part of rconn.Config that can travel.
type Options struct {
	Transports []rconn.Transport
	KeepAlive  time.Duration
	Rsockets   bool
}

// An OpenRequest asks for a listen or a dial.
type OpenRequest struct {
	Options
	Network, Address string
}

// Opened describes a new listener or connection.
type Opened struct {
	Handle        Handle
	Local, Remote *net.TCPAddr
	Transport     rconn.Transport
	Cause         fallback.Cause
	Err           *Error
}

// A Transfer is a Read of up to Size bytes, or a Write of Data.
type Transfer struct {
	Handle Handle
	Size   int
	Data   []byte
}

// A Result is how a call ended.
type Result struct {
	Count int
	Data  []byte
	// Checksum is the CRC-32 of all that an echo has read.
	Checksum uint32
	Err      *Error
}

// A Side is the directions of a connection that a call is about.
type Side int

// The sides.
const (
	Both Side = iota
	Reading
	Writing
)

// A Change closes a side, or sets its deadline.
type Change struct {
	Handle Handle
	Side   Side
	// The deadline is relative, because two hosts' clocks differ.
	HasDeadline bool
	Within      time.Duration
}

// sentinels are the errors that keep their identity on the way.
var sentinels = []error{io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, context.DeadlineExceeded, context.Canceled}

// An Error holds all that programs ask of an error from package net.
type Error struct {
	// Op, Net, Source and Addr are those of a *net.OpError, if it was one.
	Op, Net      string
	Source, Addr *net.TCPAddr

	Text              string
	Errno             syscall.Errno
	Sentinels         []string
	TimedOut, Passing bool
}

func pack(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{}
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // a wrapped one must not arrive unwrapped
		e.Op, e.Net, err = op.Op, op.Net, op.Err
		e.Source, _ = op.Source.(*net.TCPAddr)
		e.Addr, _ = op.Addr.(*net.TCPAddr)
	}
	e.Text = err.Error()
	e.Errno, _ = errors.AsType[syscall.Errno](err)
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			e.Sentinels = append(e.Sentinels, sentinel.Error())
		}
	}
	asked := net.OpError{Err: err}
	e.TimedOut, e.Passing = asked.Timeout(), asked.Temporary()
	return e
}

func (e *Error) unpack() error {
	switch {
	case e == nil:
		return nil
	case e.Op == "" && e.Text == io.EOF.Error():
		return io.EOF
	case e.Op == "":
		return e
	}
	op := &net.OpError{Op: e.Op, Net: e.Net, Err: e}
	if e.Source != nil {
		op.Source = e.Source
	}
	if e.Addr != nil {
		op.Addr = e.Addr
	}
	return op
}

func (e *Error) Error() string { return e.Text }

// Timeout is as the original's.
func (e *Error) Timeout() bool { return e.TimedOut }

// Temporary is as the original's.
func (e *Error) Temporary() bool { return e.Passing }

// Unwrap returns the errno and the sentinels that the original matched.
func (e *Error) Unwrap() (causes []error) {
	if e.Errno != 0 {
		causes = append(causes, e.Errno)
	}
	for _, sentinel := range sentinels {
		if slices.Contains(e.Sentinels, sentinel.Error()) {
			causes = append(causes, sentinel)
		}
	}
	return causes
}
