package rdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// In librspreload's fork mode a client first connects by TCP. The server greets it there once it
// listens on the RDMA port of the same number, and the client then dials that.
//
// A C server that has greeted waits for that dial without limit, and holds a lock of the whole
// host meanwhile. So a dialler asks for a greeting only if it means to follow it up.

var forkGreeting [4]byte

var (
	errNoGreeting = fmt.Errorf("%w: the server has not greeted as in librspreload's fork mode, "+
		"where it does so when it first reads or writes", cm.ErrUnreachable)
	errNotForking = fmt.Errorf("%w: the server is not in librspreload's fork mode", syscall.EPROTO)
)

// awaitGreeting returns when the server is ready for the request. Call it once nothing
// more can fail at this end.
func (d *dial) awaitGreeting(ctx context.Context) (net.Conn, error) {
	d.Waiting(errNoGreeting)
	// The server accepts this connection, so no other address of its name may get one.
	if err := d.Claim(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	conn, err := d.tcp.Dial(ctx, d.Network, d.remote.String(), transport.TCPDialOptions{Local: d.Local, Control: d.Control})
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failure.Err // the dial's own error has the addresses
	} else if err != nil {
		return nil, err
	}

	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var greeting [len(forkGreeting)]byte
	switch _, err = io.ReadFull(conn, greeting[:]); {
	case err == nil && greeting == forkGreeting:
		return conn, nil
	case ctx.Err() != nil:
		err = errNoGreeting
	default:
		err = errNotForking
	}
	netconn.Reset(conn) // a late greeting then fails, and the server does not wait for us
	return nil, err
}

// A greeter is a listener that also greets whoever comes to its TCP port.
type greeter struct {
	transport.Listener
	socket net.Listener
}

// withGreeter closes the listener if it fails.
func withGreeter(ctx context.Context, l transport.Listener, options transport.ListenOptions) (transport.Listener, error) {
	socket, err := transport.TCPOf(ctx).Listen(ctx, options.Network, l.Addr().String(), transport.TCPListenOptions{Control: options.SocketControl})
	if err != nil {
		_ = l.Close() // the failure to listen says more
		return nil, err
	}
	go greetAll(socket, l)
	return greeter{l, socket}, nil
}

// greetAll holds no connection: the client has no more use for it, and four bytes never block.
func greetAll(socket net.Listener, rdma transport.Listener) {
	const pause = 50 * time.Millisecond // for a shortage of descriptors to pass
	for {
		switch conn, err := socket.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(pause)
		case rdma.Down() != nil:
			netconn.Reset(conn) // C would stay on TCP, and read the greeting as data
		default:
			_, _ = conn.Write(forkGreeting[:])
			_ = conn.Close()
		}
	}
}

func (g greeter) Retire() error { return errors.Join(g.socket.Close(), g.Listener.Retire()) }

func (g greeter) Close() error {
	_ = g.socket.Close() // Retire may have done so
	return g.Listener.Close()
}
