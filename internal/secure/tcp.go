package secure

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Socket is a *net.TCPConn, or an emulated one, which is also its own Queues.
type Socket interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetLinger(seconds int) error
}

// Queues is what the kernel tells of a socket's queues.
type Queues interface {
	// Readable reports whether Read would return at once.
	Readable() bool
	// Unacknowledged counts the bytes that the peer has not acknowledged, and says whether the
	// connection has ended.
	Unacknowledged() (count int, dead bool)
}

// Uncounted is the count of a socket that is closed.
const Uncounted = math.MaxInt

type kernelQueues struct{ conn *net.TCPConn }

// tcp is a socket as a Carrier.
type tcp struct {
	conn Socket
	Queues
}

// OverTCP returns a carrier that takes the socket over.
func OverTCP(conn Socket) Carrier { return tcp{conn, QueuesOf(conn)} }

// QueuesOf takes a Socket.
func QueuesOf(conn net.Conn) Queues {
	if system, ok := conn.(*net.TCPConn); ok {
		return kernelQueues{system}
	}
	return conn.(Queues)
}

func (t tcp) Read(p []byte) (int, error) {
	n, err := t.conn.Read(p)
	return n, bare(err)
}

func (t tcp) Write(p []byte) (int, error) {
	n, err := t.conn.Write(p)
	return n, bare(err)
}

func (t tcp) Close() error      { return bare(t.conn.Close()) }
func (t tcp) CloseRead() error  { return bare(t.conn.CloseRead()) }
func (t tcp) CloseWrite() error { return bare(t.conn.CloseWrite()) }
func (t tcp) Reset()            { _, _ = t.conn.SetLinger(0), t.conn.Close() }

// Drain has nothing to wait for: the kernel keeps order, and outlives the process.
func (tcp) Drain(context.Context) error { return nil }

func (t tcp) SetReadDeadline(d time.Time) error  { return bare(t.conn.SetReadDeadline(d)) }
func (t tcp) SetWriteDeadline(d time.Time) error { return bare(t.conn.SetWriteDeadline(d)) }

func (t tcp) LocalAddr() netip.AddrPort  { return addrPortOf(t.conn.LocalAddr()) }
func (t tcp) RemoteAddr() netip.AddrPort { return addrPortOf(t.conn.RemoteAddr()) }

// AwaitLayer waits for room in the kernel, whose progress it does not see.
func (tcp) AwaitLayer(done context.Context, limit time.Duration) bool {
	select {
	case <-done.Done():
		return true
	case <-time.After(limit):
		return false
	}
}

// awaitAcknowledgement waits for all but the last bytes. It polls, because the kernel
// has no event for this.
func (t tcp) awaitAcknowledgement(ctx context.Context, last int) error {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		switch count, dead := t.Unacknowledged(); {
		case count <= last:
			return nil
		case dead:
			return socket.ErrBrokenPipe
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// DrainTCP waits until the peer's kernel has all that was written to a socket. After Close
// that is this kernel's affair, which outlives the process.
func DrainTCP(ctx context.Context, conn Socket) error {
	t := tcp{conn, QueuesOf(conn)}
	err := t.awaitAcknowledgement(ctx, 0)
	if count, _ := t.Unacknowledged(); count == Uncounted {
		return nil
	}
	return err
}

func addrPortOf(address net.Addr) netip.AddrPort {
	both := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
