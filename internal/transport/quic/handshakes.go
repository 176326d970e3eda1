package quic

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

// A handshake is a connection on its way to being a trunk.
type handshake struct {
	// listener is whose TLS configuration applies, and so who alone may accept it.
	listener *Listener
	host     netip.Addr

	// The lock of handshakes guards these. Until there is a conn, nothing can end it early.
	conn      *quic.Conn
	graceEnds time.Time
}

type handshakeKey struct{}

func handshakeOf(ctx context.Context) *handshake { return ctx.Value(handshakeKey{}).(*handshake) }

// beginHandshake is given a context that lasts as long as the connection.
func (p *port) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	peer := addrPortOf(client.RemoteAddr)
	h := &handshake{listener: p.listener.Load(), host: peer.Addr()}
	if !p.handshakes.enter(h) {
		return nil, errors.New("too many handshakes")
	}
	context.AfterFunc(ctx, func() {
		p.handshakes.leave(h)
		// A connection that fails in TLS never reaches the listener.
		failure, ok := errors.AsType[*quic.TransportError](context.Cause(ctx))
		if ok && failure.ErrorCode.IsCryptoError() && h.listener.ctx.Err() == nil {
			h.listener.refused(peer, translate(failure))
		}
	})
	return context.WithValue(ctx, handshakeKey{}, h), nil
}

// finishTLS hands a connection to its listener, unless it fails first.
func (p *port) finishTLS(conn *quic.Conn) {
	h := handshakeOf(conn.Context())
	p.handshakes.allow(h, conn, tlsGrace)
	select {
	case <-conn.HandshakeComplete():
		p.handshakes.allow(h, conn, helloGrace)
		h.listener.offer(conn)
	case <-conn.Context().Done():
	}
}

// handshakes are those under way on a port. At a limit, a new one takes the place of the
// oldest that has had its grace, so silent diallers cannot keep others out.
type handshakes struct {
	mu     sync.Mutex
	all    []*handshake // the oldest first
	byHost map[netip.Addr]int
}

func (hs *handshakes) enter(h *handshake) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hostIsFull := hs.byHost[h.host] == maxHandshakesOfHost; hostIsFull || len(hs.all) == maxHandshakes {
		now := time.Now()
		i := slices.IndexFunc(hs.all, func(old *handshake) bool {
			return old.conn != nil && now.After(old.graceEnds) && (!hostIsFull || old.host == h.host)
		})
		if i < 0 {
			return false
		}
		go func(conn *quic.Conn) { _ = conn.CloseWithError(codeBusy, "") }(hs.all[i].conn)
		hs.remove(i)
	}
	if hs.byHost == nil {
		hs.byHost = map[netip.Addr]int{}
	}
	hs.all = append(hs.all, h)
	hs.byHost[h.host]++
	return true
}

// allow gives a handshake so long for its next step.
func (hs *handshakes) allow(h *handshake, conn *quic.Conn, grace time.Duration) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.conn, h.graceEnds = conn, time.Now().Add(grace)
}

// leave does nothing for one that has left.
func (hs *handshakes) leave(h *handshake) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if i := slices.Index(hs.all, h); i >= 0 {
		hs.remove(i)
	}
}

func (hs *handshakes) remove(i int) {
	host := hs.all[i].host
	hs.all = slices.Delete(hs.all, i, i+1)
	if hs.byHost[host]--; hs.byHost[host] == 0 {
		delete(hs.byHost, host)
	}
}

func (hs *handshakes) underLoad() bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return len(hs.all) >= trustedHandshakes
}
