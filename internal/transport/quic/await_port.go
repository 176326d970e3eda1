package quic

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// bindRetry is how often a listener asks again for a UDP port that is taken.
const bindRetry = 250 * time.Millisecond

// A pendingListener is down until its UDP port is free.
type pendingListener struct {
	local   netip.AddrPort
	options transport.ListenOptions
	down    atomic.Pointer[fallback.Reason]

	stop  context.CancelFunc
	done  chan struct{}      // closed when retry has returned
	bound transport.Listener // to be read after that; nil if Close came first
}

func awaitPort(local netip.AddrPort, options transport.ListenOptions, taken error) *pendingListener {
	ctx, stop := context.WithCancel(context.Background())
	l := &pendingListener{local: local, options: options, stop: stop, done: make(chan struct{})}
	l.down.Store(&fallback.Reason{Cause: fallback.QUICPortTaken, Err: taken})
	options.Log(slog.LevelWarn, "not listening on QUIC", slog.Any("address", local), slog.Any("reason", l.Down()))
	go l.retry(ctx, netns.Current())
	return l
}

func (l *pendingListener) retry(ctx context.Context, namespace *netns.Namespace) {
	defer close(l.done)
	defer namespace.Close()
	for {
		select {
		case <-time.After(bindRetry):
		case <-ctx.Done():
			return
		}
		err := namespace.Do(func() (err error) {
			l.bound, err = listenAt(l.local, l.options)
			return err
		})
		if err == nil {
			l.down.Store(nil)
			l.options.Log(slog.LevelInfo, "listening on QUIC", slog.Any("address", l.local))
			return
		}
		l.down.Store(&fallback.Reason{Cause: fallback.QUICPortTaken, Err: err})
	}
}

func (l *pendingListener) Addr() *net.TCPAddr     { return net.TCPAddrFromAddrPort(l.local) }
func (l *pendingListener) Down() *fallback.Reason { return l.down.Load() }

func (l *pendingListener) Accept() (net.Conn, error) {
	if <-l.done; l.bound == nil {
		return nil, net.ErrClosed
	}
	return l.bound.Accept()
}

func (l *pendingListener) Close() error {
	l.stop()
	if <-l.done; l.bound == nil {
		return nil
	}
	return l.bound.Close()
}
