package quic

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Listener runs the handshakes of those who dial one address.
type Listener struct {
	port      *port
	keepAlive time.Duration
	configFor secure.Chooser
	refused   func(peer netip.AddrPort, err error)

	slots   chan struct{} // a value for each connection in the backlog
	streams chan *Stream

	ctx       context.Context
	mu        sync.Mutex // orders stop and additions to admitting
	stop      context.CancelFunc
	admitting sync.WaitGroup
}

// Listen listens on an address. It calls refused for each handshake that fails.
func (o Options) Listen(network string, local netip.AddrPort, refused func(peer netip.AddrPort, err error)) (*Listener, error) {
	name := portName{address: local, onlyIPv6: network == "tcp6" && local.Addr().IsUnspecified()}
	return o.listenOn(name, func() (net.PacketConn, error) { return listenUDP(network, local) }, refused)
}

func (o Options) listenOn(name portName, open func() (net.PacketConn, error), refused func(netip.AddrPort, error)) (*Listener, error) {
	configFor, err := serverTLS(o.TLS)
	if err != nil {
		return nil, err
	}
	l := &Listener{
		keepAlive: o.KeepAlive, configFor: configFor, refused: refused,
		slots: make(chan struct{}, backlog), streams: make(chan *Stream),
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	if err := l.bind(name, open); err != nil {
		l.stop()
		return nil, err
	}
	return l, nil
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return addrPortOf(l.port.socket.LocalAddr()) }

// Streams gives the connections.
func (l *Listener) Streams() <-chan *Stream { return l.streams }

// Down returns nil: a listener that has its port stays up.
func (*Listener) Down() *fallback.Reason { return nil }

// Close resets the connections that have not been taken. It must be called once.
func (l *Listener) Close() {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.admitting.Wait()
	l.port.release()
}

func (l *Listener) offer(conn *quic.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		go func() { _ = conn.CloseWithError(codeRefused, "") }()
		return
	}
	l.admitting.Go(func() { l.admit(conn) })
}

func (l *Listener) admit(conn *quic.Conn) {
	link := link{conn: conn, local: addrPortOf(conn.LocalAddr()), remote: addrPortOf(conn.RemoteAddr()), release: l.port.release}
	link.peer = socket.PeerID{Host: link.remote.Addr(), Process: uint64(link.local.Port())}
	if ip := link.local.Addr(); ip.IsLinkLocalUnicast() && ip.Zone() == "" { // a wildcard socket is not told
		link.local = netip.AddrPortFrom(ip.WithZone(link.remote.Addr().Zone()), link.local.Port())
	}

	ctx, cancel := context.WithTimeout(l.ctx, handshakeLimit)
	defer cancel()
	peerWindow, err := l.serverHandshake(ctx, &link)
	if err != nil {
		l.reject(link, err, ctx.Err() != nil)
		return
	}
	defer func() { <-l.slots }()
	handshakeOf(conn.Context()).end()

	l.port.retain()
	s := start(link, peerWindow, l.keepAlive)
	select {
	case l.streams <- s:
	case <-l.ctx.Done():
		s.Reset()
	}
}

// serverHandshake is the other side of clientHandshake. If it succeeds, it has taken a slot.
func (l *Listener) serverHandshake(ctx context.Context, link *link) (peerWindow uint64, err error) {
	if link.frames, err = link.conn.AcceptStream(ctx); err != nil {
		return 0, err
	}
	stop := context.AfterFunc(ctx, func() { _ = link.frames.SetDeadline(time.Now()) })
	defer stop()
	if peerWindow, err = readHello(link.frames); err != nil {
		return 0, err
	}
	select {
	case l.slots <- struct{}{}:
	case <-link.conn.Context().Done():
		return 0, context.Cause(link.conn.Context())
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if _, err = link.frames.Write(appendHello(nil)); err == nil {
		err = readCommit(link.frames)
	}
	if !stop() || err != nil {
		<-l.slots
		return 0, cmp.Or(err, ctx.Err())
	}
	return peerWindow, nil
}

func readCommit(r io.Reader) error {
	var frame [headerSize + statusSize]byte
	if _, err := io.ReadFull(r, frame[:]); err != nil {
		return err
	}
	if !bytes.Equal(frame[:], appendControl(nil, frameStatus, status{})) {
		return violation("its first frame is not an empty status")
	}
	return nil
}

func (l *Listener) reject(link link, err error, late bool) {
	if l.ctx.Err() != nil {
		_ = link.conn.CloseWithError(codeRefused, "")
		return
	}
	failure := translate(err)
	if late {
		failure = errStalled
	}
	_ = link.conn.CloseWithError(codeOf(failure), "")
	l.refused(link.remote, failure)
}
