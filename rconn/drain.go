package rconn

import (
	"context"
	"net"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// Drain waits until the process could exit, and lose nothing that was written to a connection. It
// works on every transport, after Close too, and through wrappers as TransportOf does; flush
// any that buffers first. On TCP it waits for the peer's acknowledgement on Linux, unless the socket is
// closed: the kernel then sees to it. For any other kind of connection the error matches
// errors.ErrUnsupported.
func Drain(ctx context.Context, conn net.Conn) error { return netconn.Drain(ctx, conn) }
