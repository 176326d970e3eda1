package quic

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// A Listener runs the handshakes of those who dial one address.
type Listener struct {
	port      *port
	keepAlive time.Duration
	configFor secure.Chooser
	refused   func(peer netip.AddrPort, err error)
	trunks    *trunk.Listener

	ctx       context.Context
	admitting sync.WaitGroup
	mu        sync.Mutex // also orders stop and additions to admitting
	stop      context.CancelFunc
	carriers  map[*carrier]struct{}
}

// Listen listens on an address. It calls refused for each handshake that fails, and with
// no address for each dialler that breaks the trunk's protocol.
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
		trunks: trunk.NewListener(o.trunkOptions(), refused), carriers: map[*carrier]struct{}{},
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

// Accept returns the next connection, or net.ErrClosed.
func (l *Listener) Accept() (Stream, error) {
	s, err := l.trunks.Accept()
	return Stream{s}, err
}

// Retire refuses further dials, and leaves Accept the connections that have not been taken.
func (l *Listener) Retire() {
	l.stopHandshakes()
	l.trunks.Retire()
}

func (l *Listener) stopHandshakes() {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.admitting.Wait()
}

// Close resets the connections that have not been taken. It must be called once.
func (l *Listener) Close() {
	l.stopHandshakes()
	l.trunks.Close()

	l.mu.Lock()
	carriers := slices.Collect(maps.Keys(l.carriers))
	l.mu.Unlock()
	for _, c := range carriers {
		if c.isClosed() { // it had no streams, and must not keep the port
			c.settle()
		}
	}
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
	link := link{conn: conn, local: addrPortOf(conn.LocalAddr()), remote: addrPortOf(conn.RemoteAddr())}
	if ip := link.local.Addr(); ip.IsLinkLocalUnicast() && ip.Zone() == "" { // a wildcard socket is not told
		link.local = netip.AddrPortFrom(ip.WithZone(link.remote.Addr().Zone()), link.local.Port())
	}

	ctx, cancel := context.WithTimeout(l.ctx, handshakeLimit)
	defer cancel()
	stop, err := link.awaitHello(ctx)
	if err == nil {
		l.port.handshakes.leave(handshakeOf(conn.Context()))
		err = l.serve(link, stop)
	}
	if err != nil {
		l.reject(link, err, ctx.Err() != nil)
	}
}

// awaitHello leaves the stream under the context's limit until stop is called.
func (l *link) awaitHello(ctx context.Context) (stop func() bool, err error) {
	if l.stream, err = l.conn.AcceptStream(ctx); err != nil {
		return nil, err
	}
	stream := l.stream
	stop = context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })
	l.process, err = readHello(stream)
	return stop, err
}

// serve makes a trunk of the link, unless it fails.
func (l *Listener) serve(link link, stopLimit func() bool) error {
	c := newCarrier(link, l.keepAlive)
	c.release = func() {
		l.mu.Lock()
		delete(l.carriers, c)
		l.mu.Unlock()
		l.port.release()
	}
	return l.trunks.Serve(c, func() {
		l.port.retain()
		l.mu.Lock()
		l.carriers[c] = struct{}{}
		l.mu.Unlock()
		_, _ = link.stream.Write(appendHello(nil)) // the carrier finds the stream as broken
		stopLimit()
	})
}

func (l *Listener) reject(link link, err error, late bool) {
	if l.ctx.Err() != nil {
		_ = link.conn.CloseWithError(codeRefused, "")
		return
	}
	failure := translate(err)
	code, message := codeOf(failure), ""
	switch {
	case late || isBusy(err):
		failure, code = errStalled, codeTimeout
	case errors.Is(err, errOldPeer):
		code, message = codeVersion, "this rdmaconn is too old for the listener's QUIC; "+upgrade
	case errors.Is(err, syscall.ECONNREFUSED): // by the trunks' listener
		failure, code, message = err, codeRefused, err.Error()
	}
	_ = link.conn.CloseWithError(code, message)
	l.refused(link.remote, failure)
}
