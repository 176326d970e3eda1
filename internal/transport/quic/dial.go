package quic

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// Options are what dialling and listening have in common.
type Options struct {
	// TLS has been checked.
	TLS       *tls.Config
	KeepAlive time.Duration
}

// A Dialer makes streams, each on a socket of its own.
type Dialer struct {
	Options
	// Host is the name or IP that was dialled.
	Host  string
	Local *net.UDPAddr
}

// Dial makes one attempt. If it fails, the server accepts nothing.
func (d Dialer) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt) (*Stream, error) {
	network := "udp6"
	if remote.Addr().Is4() {
		network = "udp4"
	}
	// Connected, so that the route picks the local address and ICMP errors arrive.
	udp, err := net.DialUDP(network, d.Local, net.UDPAddrFromAddrPort(remote))
	if err != nil {
		return nil, withoutOp(err)
	}
	ctx, stop := context.WithTimeoutCause(ctx, dialLimit, errStalled)
	defer stop()
	c := &icmpErrors{}
	ctx, c.abandon = context.WithCancelCause(ctx)
	defer c.abandon(nil)
	packets := newUDPSocket(udp, c.undeliverable)
	packets.firstAnswer = func() {
		attempt.Waiting(errStalled)
		attempt.Heard()
	}
	endpoint := &quic.Transport{Conn: packets}
	l := link{
		local: addrPortOf(udp.LocalAddr()), remote: addrPortOf(udp.RemoteAddr()),
		peer:    socket.PeerID{Host: remote.Addr(), Process: uint64(remote.Port())},
		release: func() { _, _ = endpoint.Close(), udp.Close() },
	}

	attempt.Waiting(errSilent)
	attempt.Asked()
	peerWindow, err := l.connect(ctx, endpoint, clientTLS(d.TLS, d.Host), attempt.Claim)
	if err != nil {
		l.release()
		if errors.Is(context.Cause(ctx), context.Canceled) || errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			return nil, ctx.Err()
		}
		return nil, d.dialError(cmp.Or(context.Cause(ctx), err), packets.answered.Load())
	}
	s := start(l, peerWindow, d.KeepAlive)
	c.stream.Store(s)
	return s, nil
}

// icmpErrors routes those of a socket: first to the dial, then to its stream.
type icmpErrors struct {
	abandon context.CancelCauseFunc
	stream  atomic.Pointer[Stream]
}

func (c *icmpErrors) undeliverable(errno syscall.Errno) {
	s := c.stream.Load()
	switch {
	case errno == syscall.ECONNREFUSED && s != nil:
		s.bounced()
	case errno == syscall.ECONNREFUSED:
		c.abandon(errRefused)
	case errno == syscall.EMSGSIZE:
		c.abandon(&socket.Error{Errno: errno, Cause: "QUIC needs a path that carries 1,200 bytes of UDP"})
	case errno == syscall.EHOSTUNREACH, errno == syscall.ENETUNREACH, errno == syscall.EACCES:
		c.abandon(os.NewSyscallError("connect", errno))
	}
}

// connect tries again while the server is busy, as TCP repeats a SYN that was dropped.
func (l *link) connect(ctx context.Context, endpoint *quic.Transport, config *tls.Config, claim func() error) (peerWindow uint64, err error) {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		l.conn, err = endpoint.Dial(ctx, net.UDPAddrFromAddrPort(l.remote), config, quicConfig(-1))
		if err == nil {
			if peerWindow, err = l.clientHandshake(ctx, claim); err == nil {
				return peerWindow, nil
			}
			_ = l.conn.CloseWithError(codeReset, "")
		}
		if refusal, ok := errors.AsType[*quic.TransportError](err); !ok || refusal.ErrorCode != quic.ConnectionRefused {
			return 0, err
		}
		select {
		case <-time.After(pause + rand.N(pause)):
		case <-ctx.Done():
			return 0, err
		}
	}
}

// clientHandshake exchanges preambles, and commits. The server accepts nothing
// before that last step, so a dial that gives up and tries TCP does not arrive twice.
func (l *link) clientHandshake(ctx context.Context, claim func() error) (peerWindow uint64, err error) {
	if l.frames, err = l.conn.OpenStream(); err != nil {
		return 0, err
	}
	stop := context.AfterFunc(ctx, func() { _ = l.frames.SetDeadline(time.Now()) })
	if _, err = l.frames.Write(appendHello(nil)); err == nil {
		peerWindow, err = readHello(l.frames)
	}
	if !stop() || err != nil {
		return 0, cmp.Or(err, ctx.Err())
	}
	if err = claim(); err == nil {
		_, err = l.frames.Write(appendControl(nil, frameStatus, status{}))
	}
	return peerWindow, err
}

func (d Dialer) dialError(err error, answered bool) error {
	const ( // TLS's alerts, as QUIC errors
		certificateRequired   = 0x100 + 116
		noApplicationProtocol = 0x100 + 120
	)
	var (
		failed *quic.TransportError
		closed *quic.ApplicationError
		idle   *quic.IdleTimeoutError
		slow   *quic.HandshakeTimeoutError
	)
	switch {
	case errors.As(err, &failed) && failed.ErrorCode == noApplicationProtocol:
		return &socket.Error{Errno: syscall.ECONNREFUSED, Cause: "the QUIC server on that port does not speak " + alpn}
	case failed != nil && (failed.ErrorCode == certificateRequired || failed.ErrorCode.IsCryptoError() && d.TLS != nil):
		for _, cause := range failed.Unwrap() {
			if cause != nil && !errors.Is(cause, net.ErrClosed) {
				return fmt.Errorf("%w: %w", secure.ErrUntrusted, cause)
			}
		}
		return fmt.Errorf("%w: %s", secure.ErrUntrusted, err.Error())
	case errors.As(err, &closed) && closed.ErrorCode == codeRefused:
		return errRefused
	case closed != nil && closed.ErrorCode == codeTimeout, errors.As(err, &idle), errors.As(err, &slow):
		if !answered {
			return errSilent
		}
		return errStalled
	case errors.As(err, new(syscall.Errno)) && !errors.Is(err, net.ErrClosed):
		return err
	}
	return translate(err)
}

// withoutOp strips package net's wrapper, which would speak of UDP.
func withoutOp(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
