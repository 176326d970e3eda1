package listener

import (
	"context"
	"net"
)

const DrainLimit = drainLimit

// FromEmulated is From on the emulated host that the context names.
func FromEmulated(ctx context.Context, socket net.Listener, reusePort bool) (*Listener, error) {
	p, err := new(Config).adopt(ctx, socket, socketState{reusePort: reusePort})
	if err != nil {
		return nil, err
	}
	p.start()
	return newListener(p), nil
}
