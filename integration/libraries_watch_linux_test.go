package integration

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A watchedNetwork gives a library the connections just as they are, and checks the transport of each.
type watchedNetwork struct {
	network
	t                 *testing.T
	dialled, accepted *atomic.Int32
}

// watched requires that the test makes that many connections.
func (n network) watched(t *testing.T, connections int32) watchedNetwork {
	w := watchedNetwork{n, t, new(atomic.Int32), new(atomic.Int32)}
	t.Cleanup(func() {
		assert.Equal(t, connections, w.dialled.Load(), "connections dialled")
		assert.Equal(t, connections, w.accepted.Load(), "connections accepted")
	})
	return w
}

func (w watchedNetwork) check(count *atomic.Int32, conn net.Conn, err error) (net.Conn, error) {
	if err == nil {
		count.Add(1)
		assert.Equal(w.t, w.transport, rconn.TransportOf(conn), "the reason: %v", fallback.ReasonOf(conn))
	}
	return conn, err
}

func (w watchedNetwork) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := w.dial(ctx, network, address)
	return w.check(w.dialled, conn, err)
}

func (w watchedNetwork) Listen() net.Listener { return watchedListener{w.listener(w.t), w} }

type watchedListener struct {
	net.Listener
	on watchedNetwork
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return l.on.check(l.on.accepted, conn, err)
}

// besidePackageNet runs a test on a network, and on the control.
func besidePackageNet(t *testing.T, n network, test func(network, *testing.T)) {
	t.Run(withPackageNet, func(t *testing.T) { test(packageNet, t) })
	t.Run(n.transport.String(), func(t *testing.T) { test(n, t) })
}
