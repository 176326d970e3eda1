package quic

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/quic-go/quic-go"
)

// A port is a server's socket. Trunks share it, so it outlives its
// listener. Until they have ended it refuses diallers, or serves the next
// listener of this process that asks for the same address.
type port struct {
	name      portName
	socket    net.PacketConn
	transport *quic.Transport
	server    *quic.EarlyListener

	listener   atomic.Pointer[Listener] // the latest
	handshakes handshakes
	users      int // listeners and trunks; guarded by ports
}

type portName struct {
	address  netip.AddrPort
	onlyIPv6 bool // of the wildcard
}

var ports = struct {
	sync.Mutex
	open map[portName]*port
}{open: map[portName]*port{}}

// A portError says that the UDP port is taken. It matches EADDRINUSE.
type portError struct {
	port uint16
	// ours means that the holder is an open listener of this process.
	ours bool
	err  error
}

func (e *portError) Error() string { return fmt.Sprintf("UDP port %d, for QUIC: %v", e.port, e.err) }
func (e *portError) Unwrap() error { return e.err }

// bind sets l.port. It calls open unless there is a port to take over.
func (l *Listener) bind(name portName, open func() (net.PacketConn, error)) error {
	ports.Lock()
	defer ports.Unlock()
	if p := ports.open[name]; p != nil && p.listener.Load().ctx.Err() != nil {
		l.port = p
		p.users++
		p.listener.Store(l)
		return nil
	}

	socket, err := open()
	if errors.Is(err, syscall.EADDRINUSE) {
		return &portError{port: name.address.Port(), ours: ports.open[name] != nil, err: err}
	} else if err != nil {
		return err
	}
	name.address = netip.AddrPortFrom(name.address.Addr(), addrPortOf(socket.LocalAddr()).Port())
	p := &port{name: name, socket: socket, users: 1}
	l.port = p
	p.listener.Store(l)
	p.transport = &quic.Transport{
		Conn:                socket,
		ConnectionIDLength:  8, // too long to guess, which the public reset key calls for
		StatelessResetKey:   resetKey(name.address.Port()),
		ConnContext:         p.beginHandshake,
		VerifySourceAddress: func(net.Addr) bool { return p.handshakes.underLoad() },
	}
	// Early, to have a hold on connections that stall in TLS. None is used before its end.
	p.server, err = p.transport.ListenEarly(&tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			return handshakeOf(hello.Context()).listener.configFor(hello)
		},
	}, quicConfig(1))
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	ports.open[name] = p
	go p.serve()
	return nil
}

// resetKey is the same after a restart, so that the new server can reset the old
// one's connections. It is no secret: as with TCP, who sees the packets can reset.
func resetKey(port uint16) *quic.StatelessResetKey {
	host, _ := os.Hostname()
	key := quic.StatelessResetKey(sha256.Sum256(fmt.Appendf(nil, "%s reset %s %d", alpn, host, port)))
	return &key
}

// serve keeps quic-go's short queue empty.
func (p *port) serve() {
	for {
		conn, err := p.server.Accept(context.Background())
		if err != nil {
			return
		}
		go p.finishTLS(conn)
	}
}

// retain is for a caller who is a user already.
func (p *port) retain() {
	ports.Lock()
	defer ports.Unlock()
	p.users++
}

// release closes the socket under the lock, so that a bind finds the port open or free.
func (p *port) release() {
	ports.Lock()
	defer ports.Unlock()
	if p.users--; p.users > 0 {
		return
	}
	delete(ports.open, p.name)
	_, _, _ = p.server.Close(), p.transport.Close(), p.socket.Close()
}
