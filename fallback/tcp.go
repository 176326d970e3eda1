package fallback

import (
	"context"
	"log/slog"
	"net"
)

// TCP makes ordinary TCP connections, and records that they stand in for RDMA.
type TCP struct {
	// Why is what ReasonOf will say. If it is nil, TCP was the first choice, and
	// nothing is recorded.
	Why *Reason
	// Logger, if set, is told of each fallback.
	Logger *slog.Logger
}

// Dial is dialer.DialContext.
func (t TCP) Dial(ctx context.Context, dialer *net.Dialer, network, address string) (net.Conn, error) {
	conn, err := dialer.DialContext(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		remember(tcp, t.Why, t.Logger)
	}
	return conn, err
}

// Adopt records a connection that a listener has accepted.
func (t TCP) Adopt(conn *net.TCPConn) { remember(conn, t.Why, t.Logger) }
