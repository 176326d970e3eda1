package tcp

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// maxBacklog is Linux's somaxconn. Beyond it, SYNs are dropped.
const maxBacklog = 4096

// A listener completes handshakes whether or not anybody calls Accept.
type listener struct {
	host      *Host
	network   string
	binding   *binding
	keepAlive transport.KeepAlive

	changed  sync.Cond
	backlog  []*socket
	deadline time.Time
	closed   bool
}

// Listen implements transport.TCPStack.
func (h *Host) Listen(ctx context.Context, network, address string, options transport.TCPListenOptions) (net.Listener, error) {
	local, err := resolve(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	if local.Addr().IsUnspecified() && network == "tcp" { // either wildcard takes both families
		local = netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
	}
	defer h.lock()()
	b, err := h.bind(local, network == "tcp6")
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: net.TCPAddrFromAddrPort(local), Err: err}
	}
	b.listener = &listener{host: h, network: network, binding: b, keepAlive: options.KeepAlive, changed: sync.Cond{L: &h.network.mu}}
	return b.listener, nil
}

// enqueue takes a socket whose handshake is complete.
func (l *listener) enqueue(s *socket) {
	if l.closed {
		s.reset()
		return
	}
	l.backlog = append(l.backlog, s)
	l.changed.Broadcast()
}

func (l *listener) Accept() (net.Conn, error) {
	defer l.host.lock()()
	for {
		switch l.host.awaitProcess(); {
		case l.closed:
			return nil, l.opError("accept", net.ErrClosed)
		case expired(l.deadline):
			return nil, l.opError("accept", os.ErrDeadlineExceeded)
		case len(l.backlog) > 0:
			s := l.backlog[0]
			l.backlog[0], l.backlog = nil, l.backlog[1:]
			return newConn(l.network, s), nil
		}
		await(&l.changed, l.deadline)
	}
}

func (l *listener) SetDeadline(deadline time.Time) error {
	defer l.host.lock()()
	if l.closed {
		return l.opError("set", net.ErrClosed)
	}
	l.deadline = deadline
	l.changed.Broadcast()
	return nil
}

func (l *listener) Close() error {
	defer l.host.lock()()
	if l.closed {
		return l.opError("close", net.ErrClosed)
	}
	l.close()
	return nil
}

func (l *listener) close() {
	l.closed = true
	l.host.unbind(l.binding)
	for _, s := range l.backlog {
		s.reset()
	}
	l.backlog = nil
	l.changed.Broadcast()
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.binding.address) }

func (l *listener) opError(op string, cause error) error {
	return &net.OpError{Op: op, Net: l.network, Addr: l.Addr(), Err: cause}
}
