package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// Drain is Conn.Drain for any connection that a transport gives, and any wrapper of one.
func Drain(ctx context.Context, conn net.Conn) error {
	if conn = Find(conn); conn == nil {
		return errors.New("drain: the connection is nil")
	}
	if c := Of(conn); c != nil {
		return c.Drain(ctx)
	}
	err := fmt.Errorf("%w: a %T is neither this library's nor a TCP socket", errors.ErrUnsupported, conn)
	if socket, ok := socketOf(conn); ok {
		err = secure.DrainTCP(ctx, socket)
	}
	if err != nil {
		return &net.OpError{Op: "drain", Net: "tcp", Source: conn.LocalAddr(), Addr: conn.RemoteAddr(), Err: err}
	}
	return nil
}
