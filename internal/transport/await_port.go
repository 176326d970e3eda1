package transport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
)

// BindRetry is the pause before a listener asks again for a port that it has wanted since then.
// Dials land on TCP between one server's Close and the next one's bind, so it is short for as
// long as a restart takes.
func BindRetry(since time.Time) time.Duration {
	if time.Since(since) < time.Minute {
		return 20 * time.Millisecond
	}
	return 250 * time.Millisecond
}

// A TakenPort is one that another listener has for now.
type TakenPort struct {
	// Transport is its name in the log.
	Transport string
	Address   netip.AddrPort
	Reason    *fallback.Reason
	// Listen tries again, in the network namespace of AwaitPort's caller.
	Listen func() (Listener, error)
}

// AwaitPort returns a listener that is down until the port is free.
func (o ListenOptions) AwaitPort(port TakenPort) Listener {
	ctx, stop := context.WithCancel(context.Background())
	l := &pendingListener{port: port, options: o, stop: stop, done: make(chan struct{})}
	l.down.Store(port.Reason)
	o.Log(slog.LevelWarn, "not listening on "+port.Transport, slog.Any("address", port.Address), slog.Any("reason", port.Reason))
	go l.retry(ctx, netns.Current())
	return l
}

type pendingListener struct {
	port    TakenPort
	options ListenOptions
	down    atomic.Pointer[fallback.Reason]

	stop  context.CancelFunc
	done  chan struct{} // closed when retry has returned
	bound Listener      // to be read after that; nil if Close came first
}

func (l *pendingListener) retry(ctx context.Context, namespace *netns.Namespace) {
	defer close(l.done)
	defer namespace.Close()
	for since := time.Now(); ; {
		select {
		case <-time.After(BindRetry(since)):
		case <-ctx.Done():
			return
		}
		err := namespace.Do(func() (err error) {
			l.bound, err = l.port.Listen()
			return err
		})
		if err == nil {
			l.down.Store(nil)
			l.options.Log(slog.LevelInfo, "listening on "+l.port.Transport, slog.Any("address", l.port.Address))
			return
		}
		reason, ok := errors.AsType[*fallback.Reason](err)
		if !ok {
			reason = &fallback.Reason{Cause: l.port.Reason.Cause, Err: err}
		}
		l.down.Store(reason)
	}
}

func (l *pendingListener) Addr() *net.TCPAddr     { return net.TCPAddrFromAddrPort(l.port.Address) }
func (l *pendingListener) Down() *fallback.Reason { return l.down.Load() }

func (l *pendingListener) Accept() (net.Conn, error) {
	if <-l.done; l.bound == nil {
		return nil, net.ErrClosed
	}
	return l.bound.Accept()
}

func (l *pendingListener) Retire() error { return l.end(Listener.Retire) }
func (l *pendingListener) Close() error  { return l.end(Listener.Close) }

func (l *pendingListener) end(how func(Listener) error) error {
	l.stop()
	if <-l.done; l.bound == nil {
		return nil
	}
	return how(l.bound)
}
