package rconn

import (
	"context"
	"syscall"
	"weak"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// control takes the first of the three fields that is set.
func (d *Dialer) control(dial context.Context) transport.DialControl {
	withContext, plain := d.ControlContext, d.Control
	if plain == nil {
		plain = d.Config.Control
	}
	if withContext == nil && plain == nil {
		return transport.DialControl{}
	}
	return transport.DialControl{
		Owner: weak.Make(&d.ControlContext),
		Run: func(ctx context.Context, network, address string, c syscall.RawConn) error {
			if withContext == nil {
				return plain(network, address, c)
			}
			return withContext(withValues{ctx, context.WithoutCancel(dial)}, network, address, c)
		},
	}
}

// withValues gives a trunk's own sockets the values of the dial that has made the trunk, since a
// program may keep its policy there.
type withValues struct {
	context.Context
	dial context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.dial.Value(key)
}
