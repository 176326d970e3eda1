package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// The functions here take any connection that a transport gives: a *net.TCPConn, an
// emulated one, or a type that is defined from Conn.

// self is embedded in Conn, so that a type defined from Conn keeps this one method.
type self struct{ conn *Conn }

func (s self) core() *Conn { return s.conn }

// Of returns the Conn that a connection is, or nil.
func Of(conn net.Conn) *Conn {
	if ours, ok := conn.(interface{ core() *Conn }); ok {
		return ours.core()
	}
	return nil
}

// InPlace is what a carrier must have for its connection to be an *rconn.Conn.
type InPlace interface {
	WriteBuffers([][]byte) (int64, error)
	TakeBounce(size int) *socket.Bounce
	KeepBounce(*socket.Bounce)
	// Reserve sets a view to room for the next bytes to write: exactly as much as
	// the bounce buffer has or, unless exact, more. Commit must follow a success.
	Reserve(view *socket.View, bounce []byte, exact bool) error
	// Commit ends a reservation, and writes the first length bytes of it.
	Commit(view *socket.View, length int) (int, error)
	// Peek waits as Read does, and sets a view to the next unread bytes. Consume must
	// follow a success.
	Peek(view *socket.View, bounce []byte, by socket.Peeker) error
	// Consume ends a peek, and takes the first count bytes of it as read.
	Consume(view *socket.View, count int) error

	Map(offset int64, size int) (rsocket.MappedBuffer, error)
	WriteAt(p []byte, offset int64) (int, error)

	Counters() counters.Counters
	Route() counters.Route
}

// WithInPlace returns a connection that users are to get as an *rconn.Conn, and else nil.
func WithInPlace(conn net.Conn) *Conn {
	if c, ok := conn.(*Conn); ok {
		if _, ok := c.carrier.(InPlace); ok {
			return c
		}
	}
	return nil
}

// Innermost follows NetConn methods, like that of *tls.Conn, to their end.
func Innermost(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

// TCP is the name of the transport of a *net.TCPConn.
const TCP = "tcp"

// EmulatedTCP is embedded in a secure.Socket that stands in for a *net.TCPConn.
type EmulatedTCP struct {
	conn net.Conn // the whole, for a weak pointer to this part
}

func (e *EmulatedTCP) emulated() *EmulatedTCP { return e }

type embedsEmulatedTCP interface{ emulated() *EmulatedTCP }

var _ embedsEmulatedTCP = (*EmulatedTCP)(nil)

type emulatedSocket interface {
	net.Conn
	embedsEmulatedTCP
	Closed() bool
	Traffic() Traffic
}

// socketOf does not take a user's type that merely has a socket's methods.
func socketOf(conn net.Conn) (secure.Socket, bool) {
	switch conn.(type) {
	case *net.TCPConn, emulatedSocket:
		return conn.(secure.Socket), true
	}
	return nil, false
}

// Reset closes a connection so that its peer reads an error, not EOF.
func Reset(conn net.Conn) {
	if socket, ok := socketOf(conn); ok {
		secure.OverTCP(socket).Reset()
	} else if c := Of(conn); c != nil {
		c.cleanup.Stop()
		c.entry.remove()
		c.stream.Reset()
	} else {
		_ = conn.Close()
	}
}

// Protect has all of a new connection's traffic go through TLS, or else closes it. It is
// not for a transport that has TLS inside.
func Protect(ctx context.Context, network string, conn net.Conn, handshake secure.Handshake) (net.Conn, error) {
	if socket, ok := socketOf(conn); ok {
		conn = &protectedTCP{New(network, TCP, secure.OverTCP(socket)), socket}
	}
	c := Of(conn)
	if c == nil {
		return nil, errors.Join(fmt.Errorf("%w: TLS on a %T", errors.ErrUnsupported, conn), conn.Close())
	}
	c.cleanup.Stop()
	protected, err := handshake(ctx, c.carrier)
	if err != nil {
		return nil, err
	}
	c.use(protected)
	return conn, nil
}
