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

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// Options are what dialling and listening have in common.
type Options struct {
	// TLS has been checked.
	TLS       *tls.Config
	KeepAlive time.Duration
	// Probes is where the keep-alive of a single connection starts from.
	Probes net.KeepAliveConfig
}

func (o Options) trunkOptions() trunk.Options {
	options := trunk.Options{Window: window, MaxTrunks: maxTrunks, KeepAlive: o.Probes}
	if o.TLS != nil {
		options.Lifetime, options.IdleLimit = certifiedLifetime, certifiedIdleLimit
	}
	return options
}

// A Dialer holds the options of a dial. Each of its trunks has a UDP socket of its own.
type Dialer struct {
	Options
	// Host is the name or IP that was dialled.
	Host string
	// Local is the address to dial from, of which any part may be left open.
	Local     netip.AddrPort
	Dedicated bool
	Owner     transport.ControlOwner
}

// A trunkKey is what dials must agree on to share a trunk.
type trunkKey struct {
	Dialer
	remote    netip.AddrPort
	namespace string
}

var (
	trunks   trunk.Dialer[trunkKey]
	dialling attempts
)

// Dial makes one attempt. If it fails, the server accepts nothing.
func (d Dialer) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt) (Stream, error) {
	if d.TLS == nil || d.TLS.ServerName != "" {
		d.Host = "" // it is not verified
	}
	key := trunkKey{d, remote, netns.CurrentID()}
	attempt.Waiting(errSilent)
	attempt.Asked()
	defer dialling.join(key, attempt)()

	ctx, cancel := context.WithTimeoutCause(ctx, dialLimit, errStalled)
	defer cancel()
	ownPort, options := d.Local.Port() != 0, d.trunkOptions()
	options.FirstIdleLimit = transport.FirstIdleLimit(d.Owner)
	s, err := trunks.Dial(ctx, key, trunk.Request{
		Options: options, Attempt: attempt, Dedicated: d.Dedicated || ownPort, OwnPort: ownPort,
		Connect: func(ctx context.Context) (trunk.Carrier, error) {
			defer dialling.setAnswered(key, false)
			return d.connect(ctx, remote, func() { dialling.setAnswered(key, true) })
		},
	})
	return Stream{s}, err
}

func (d Dialer) connect(ctx context.Context, remote netip.AddrPort, firstAnswer func()) (trunk.Carrier, error) {
	network := "udp6"
	if remote.Addr().Is4() {
		network = "udp4"
	}
	// Connected, so that the route picks the local address and ICMP errors arrive.
	udp, err := net.DialUDP(network, net.UDPAddrFromAddrPort(d.Local), net.UDPAddrFromAddrPort(remote))
	if err != nil {
		return nil, withoutOp(err)
	}
	ctx, stop := context.WithTimeoutCause(ctx, dialLimit, errStalled)
	defer stop()
	icmp := &icmpErrors{}
	ctx, icmp.abandon = context.WithCancelCause(ctx)
	defer icmp.abandon(nil)
	packets := newUDPSocket(udp, icmp.undeliverable)
	packets.firstAnswer = firstAnswer
	endpoint := &quic.Transport{Conn: packets}
	l := link{
		local: addrPortOf(udp.LocalAddr()), remote: addrPortOf(udp.RemoteAddr()),
		release: func() { _, _ = endpoint.Close(), udp.Close() },
	}
	if err = l.connect(ctx, endpoint, clientTLS(d.TLS, d.Host)); err != nil {
		l.release()
		if errors.Is(context.Cause(ctx), context.Canceled) || errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			return nil, ctx.Err()
		}
		return nil, d.dialError(cmp.Or(context.Cause(ctx), err), packets.answered.Load())
	}
	c := newCarrier(l, d.KeepAlive)
	icmp.carrier.Store(c)
	return c, nil
}

// icmpErrors routes those of a socket: first to the dial, then to its carrier.
type icmpErrors struct {
	abandon context.CancelCauseFunc
	carrier atomic.Pointer[carrier]
}

func (c *icmpErrors) undeliverable(errno syscall.Errno) {
	open := c.carrier.Load()
	switch {
	case errno == syscall.ECONNREFUSED && open != nil:
		open.bounced()
	case errno == syscall.ECONNREFUSED:
		c.abandon(errRefused)
	case errno == syscall.EMSGSIZE:
		c.abandon(&socket.Error{Errno: errno, Cause: "QUIC needs a path that carries 1,200 bytes of UDP"})
	case errno == syscall.EHOSTUNREACH, errno == syscall.ENETUNREACH, errno == syscall.EACCES:
		c.abandon(os.NewSyscallError("connect", errno))
	}
}

// connect tries again while the server is busy, as TCP repeats a SYN that was dropped.
func (l *link) connect(ctx context.Context, endpoint *quic.Transport, config *tls.Config) (err error) {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		l.conn, err = endpoint.Dial(ctx, net.UDPAddrFromAddrPort(l.remote), config, quicConfig(-1))
		if err == nil {
			if err = l.exchangeHellos(ctx); err == nil {
				return nil
			}
			_ = l.conn.CloseWithError(codeReset, "")
		}
		if !isBusy(err) {
			return err
		}
		select {
		case <-time.After(pause + rand.N(pause)):
		case <-ctx.Done():
			return err
		}
	}
}

func isBusy(err error) bool {
	if refusal, ok := errors.AsType[*quic.TransportError](err); ok {
		// The second is what becomes of codeBusy before TLS has finished.
		return refusal.ErrorCode == quic.ConnectionRefused || refusal.ErrorCode == quic.ApplicationErrorErrorCode
	}
	closed, ok := errors.AsType[*quic.ApplicationError](err)
	return ok && closed.ErrorCode == codeBusy
}

// exchangeHellos also learns that the server has taken our certificate.
func (l *link) exchangeHellos(ctx context.Context) (err error) {
	if l.stream, err = l.conn.OpenStream(); err != nil {
		return err
	}
	stream := l.stream
	stop := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })
	if _, err = stream.Write(appendHello(nil)); err == nil {
		l.process, err = readHello(stream)
	}
	if !stop() || err != nil {
		return cmp.Or(err, ctx.Err())
	}
	return nil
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
		if closed.ErrorMessage != "" {
			return &socket.Error{Errno: syscall.ECONNREFUSED, Cause: fmt.Sprintf("the listener says %q", closed.ErrorMessage)}
		}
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
