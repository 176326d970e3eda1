package quic

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"github.com/quic-go/quic-go"
)

// A handshake is a connection on its way to the backlog.
type handshake struct {
	// listener is whose TLS configuration applies, and so who alone may accept it.
	listener *Listener
	end      func()
}

type handshakeKey struct{}

func handshakeOf(ctx context.Context) handshake { return ctx.Value(handshakeKey{}).(handshake) }

// beginHandshake is given a context that lasts as long as the connection.
func (p *port) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	peer := addrPortOf(client.RemoteAddr)
	if !p.handshakes.enter(peer.Addr()) {
		return nil, errors.New("too many handshakes")
	}
	h := handshake{p.listener.Load(), sync.OnceFunc(func() { p.handshakes.leave(peer.Addr()) })}
	context.AfterFunc(ctx, func() {
		h.end()
		// A connection that fails in TLS never reaches the listener.
		failure, ok := errors.AsType[*quic.TransportError](context.Cause(ctx))
		if ok && failure.ErrorCode.IsCryptoError() && h.listener.ctx.Err() == nil {
			h.listener.refused(peer, translate(failure))
		}
	})
	return context.WithValue(ctx, handshakeKey{}, h), nil
}

// handshakes counts those under way on a port.
type handshakes struct {
	mu     sync.Mutex
	total  int
	byHost map[netip.Addr]int
}

func (h *handshakes) enter(host netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.total == maxHandshakes || h.byHost[host] == maxHandshakesOfHost {
		return false
	}
	if h.byHost == nil {
		h.byHost = map[netip.Addr]int{}
	}
	h.total++
	h.byHost[host]++
	return true
}

func (h *handshakes) leave(host netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total--
	if h.byHost[host]--; h.byHost[host] == 0 {
		delete(h.byHost, host)
	}
}

func (h *handshakes) underLoad() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total >= trustedHandshakes
}
