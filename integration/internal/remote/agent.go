package remote

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// maxRead bounds the buffer of one Read, which may always return less.
const maxRead = 256 << 10

// An Agent is a net/rpc service. A method's own error means a bad request; that
// of the call which it makes is in the reply. What it opens lasts until it is
// closed, so an agent should end with its process.
type Agent struct {
	// MayDial lets the caller open connections from the agent's host.
	MayDial bool

	mu   sync.Mutex
	held []io.Closer
}

type halfCloser interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
}

func (a *Agent) hold(object io.Closer) Handle {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.held = append(a.held, object)
	return Handle(len(a.held) - 1)
}

// with calls use on the object that a handle names, which must be a T.
func with[T any](a *Agent, handle Handle, use func(T)) error {
	var held io.Closer
	a.mu.Lock()
	if handle >= 0 && int(handle) < len(a.held) {
		held = a.held[handle]
	}
	a.mu.Unlock()
	object, ok := held.(T)
	if !ok {
		return fmt.Errorf("handle %d is a %T, which cannot do that", handle, held)
	}
	use(object)
	return nil
}

func (o Options) config() rconn.Config {
	return rconn.Config{Transports: o.Transports, KeepAlive: o.KeepAlive, Rsockets: o.Rsockets}
}

func causeOf(reason *fallback.Reason) fallback.Cause {
	if reason == nil {
		return ""
	}
	return reason.Cause
}

// Listen listens.
func (a *Agent) Listen(request OpenRequest, reply *Opened) error {
	config := listener.Config(request.config())
	l, err := config.Listen(context.Background(), request.Network, request.Address)
	if reply.Err = pack(err); err == nil {
		reply.Handle, reply.Local = a.hold(l), l.Addr().(*net.TCPAddr)
	}
	return nil
}

// Cause says why a listener takes no RDMA at present.
func (a *Agent) Cause(handle Handle, reply *fallback.Cause) error {
	return with(a, handle, func(l *listener.Listener) { *reply = causeOf(l.Reason()) })
}

// Accept accepts.
func (a *Agent) Accept(handle Handle, reply *Opened) error {
	return with(a, handle, func(l net.Listener) { *reply = a.describe(l.Accept()) })
}

// Dial dials.
func (a *Agent) Dial(request OpenRequest, reply *Opened) error {
	if !a.MayDial {
		return errors.New("this agent does not dial")
	}
	*reply = a.describe((&rconn.Dialer{Config: request.config()}).Dial(request.Network, request.Address))
	return nil
}

func (a *Agent) describe(conn net.Conn, err error) Opened {
	if err != nil {
		return Opened{Err: pack(err)}
	}
	return Opened{
		Handle: a.hold(conn), Local: conn.LocalAddr().(*net.TCPAddr), Remote: conn.RemoteAddr().(*net.TCPAddr),
		Transport: rconn.TransportOf(conn), Cause: causeOf(fallback.ReasonOf(conn)),
	}
}

// Read makes one Read.
func (a *Agent) Read(request Transfer, reply *Result) error {
	return with(a, request.Handle, func(conn net.Conn) {
		buffer := make([]byte, max(0, min(request.Size, maxRead)))
		n, err := conn.Read(buffer)
		*reply = Result{Count: n, Data: buffer[:n], Err: pack(err)}
	})
}

// Write makes one Write.
func (a *Agent) Write(request Transfer, reply *Result) error {
	return with(a, request.Handle, func(conn net.Conn) {
		n, err := conn.Write(request.Data)
		*reply = Result{Count: n, Err: pack(err)}
	})
}

// Echo writes back what it reads until a Read fails, and then closes the
// connection. The reply has that Read's error, which may be io.EOF.
func (a *Agent) Echo(handle Handle, reply *Result) error {
	return with(a, handle, func(conn net.Conn) {
		defer conn.Close()
		for buffer := make([]byte, 32<<10); reply.Err == nil; {
			n, err := conn.Read(buffer)
			reply.Count, reply.Err = reply.Count+n, pack(err)
			reply.Checksum = crc32.Update(reply.Checksum, crc32.IEEETable, buffer[:n])
			if n > 0 {
				_, _ = conn.Write(buffer[:n]) // the other end sees what is missing
			}
		}
	})
}

// Close closes a listener, a connection or one side of it.
func (a *Agent) Close(request Change, reply *Result) error {
	switch request.Side {
	case Reading:
		return with(a, request.Handle, func(conn halfCloser) { reply.Err = pack(conn.CloseRead()) })
	case Writing:
		return with(a, request.Handle, func(conn halfCloser) { reply.Err = pack(conn.CloseWrite()) })
	default:
		return with(a, request.Handle, func(object io.Closer) { reply.Err = pack(object.Close()) })
	}
}

// SetDeadline sets a deadline of a listener or connection.
func (a *Agent) SetDeadline(request Change, reply *Result) error {
	var deadline time.Time
	if request.HasDeadline {
		deadline = time.Now().Add(request.Within)
	}
	switch request.Side {
	case Reading:
		return with(a, request.Handle, func(conn net.Conn) { reply.Err = pack(conn.SetReadDeadline(deadline)) })
	case Writing:
		return with(a, request.Handle, func(conn net.Conn) { reply.Err = pack(conn.SetWriteDeadline(deadline)) })
	default:
		return with(a, request.Handle, func(object interface{ SetDeadline(time.Time) error }) {
			reply.Err = pack(object.SetDeadline(deadline))
		})
	}
}
