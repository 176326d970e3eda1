package listener

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transports"
)

// headStart is how long the other transports are up before TCP is. A dial that they
// refused just before must find TCP refusing too, or it would stay on TCP for good.
const headStart = 100 * time.Millisecond

// bind opens a sub-listener for each listed transport, all on one port number. If it
// fails, the port is closed.
func (p *port) bind(ctx context.Context, address string, listed []transport.Transport) error {
	// A port that one transport finds free is taken on another only by coincidence.
	const maxTries = 16
	p.options.AnyPort = wantsAnyPort(address)
	for try := 1; ; try++ {
		err := p.openAll(ctx, address, inBindOrder(listed))
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) || !p.options.AnyPort || try == maxTries {
			_ = p.abort() // the failure to open says more
			return err
		}
		_ = p.endSubListeners(transport.Listener.Close) // likewise
		p.subs, p.address = nil, nil
	}
}

// inBindOrder goes up the table, so TCP is first if it is listed.
func inBindOrder(listed []transport.Transport) (ordered []transport.Transport) {
	for _, t := range slices.Backward(transports.All) {
		if slices.Contains(listed, t) {
			ordered = append(ordered, t)
		}
	}
	return ordered
}

// openAll lets the first transport resolve the address and choose the port. But on a
// port that clients may be dialling already, TCP's is only reserved until the rest are open.
// That would keep out those with whom a Control means to share it.
func (p *port) openAll(ctx context.Context, address string, ordered []transport.Transport) error {
	if ordered[0].Properties().Native && len(ordered) > 1 && !p.options.AnyPort && p.options.SocketControl == nil {
		// If the port cannot be reserved, package net is the one to say why.
		if release, err := p.reserveTCPPort(ctx, address); err == nil {
			err = p.openWithHeadStart(ctx, address, ordered[1:])
			if release(); err != nil {
				return err
			}
			ordered = ordered[:1]
		}
	}
	if err := p.openEach(ctx, address, ordered); err != nil {
		return err
	}
	// A transport may wait for its port only if there is something to serve meanwhile.
	for _, sub := range p.subs {
		if why := sub.down(); why != nil && errors.Is(why, syscall.EADDRINUSE) && !p.anyIsUp() {
			return p.options.OpError(p.address.AddrPort(), why.Err)
		}
	}
	return nil
}

func (p *port) reserveTCPPort(ctx context.Context, address string) (release func(), err error) {
	local, err := p.options.LocalAddr(ctx, address)
	if err != nil {
		return nil, err
	}
	if release, local, err = transport.TCPOf(ctx).Reserve(local, p.options.IPv6Only()); err == nil {
		p.address = net.TCPAddrFromAddrPort(local)
	}
	return release, err
}

func (p *port) openWithHeadStart(ctx context.Context, address string, ordered []transport.Transport) error {
	if err := p.openEach(ctx, address, ordered); err != nil || !p.anyIsUp() {
		return err
	}
	select {
	case <-time.After(headStart):
		return nil
	case <-ctx.Done():
		return p.options.OpError(p.address.AddrPort(), ctx.Err())
	}
}

// openEach goes on without a transport that gives a reason, if another has bound the
// address or still may.
func (p *port) openEach(ctx context.Context, address string, ordered []transport.Transport) error {
	for i, t := range ordered {
		options := p.options
		if options.Bound = p.address != nil; options.Bound {
			address = p.address.String()
		}
		options.AwaitPorts = p.sharing() != rsocket.Exclusive && !options.AnyPort
		sub := subListener{Properties: t.Properties()}
		var err error
		if sub.listener, err = p.listen(ctx, t, address, options); err != nil {
			sub.disabled, _ = errors.AsType[*fallback.Reason](err)
			if sub.disabled == nil || !options.Bound && i == len(ordered)-1 {
				return err
			}
			if failure, ok := errors.AsType[*net.OpError](err); ok && !sub.RDMA { // start tells of RDMA
				options.Log(slog.LevelWarn, "not listening on "+sub.Name, slog.String("address", failure.Addr.String()), slog.Any("reason", sub.disabled))
			}
		} else if !options.Bound || sub.Native {
			p.address = sub.listener.Addr()
		}
		p.subs = append(p.subs, sub)
	}
	return nil
}

// listen opens one transport. Only those whose dials come through the TCP port are balanced with it.
func (p *port) listen(ctx context.Context, t transport.Transport, address string, options transport.ListenOptions) (transport.Listener, error) {
	if is := t.Properties(); p.sharing() == rsocket.ReusedPort && !is.Native && !is.RDMA {
		return nil, options.OpError(p.address.AddrPort(), &fallback.Reason{Cause: fallback.ReusePort})
	}
	l, err := t.Listen(ctx, address, options)
	if native, ok := l.(transport.NativeListener); ok {
		p.follow(native.Socket())
	}
	return l, err
}

// follow notes what a Control has done to the TCP socket. An emulated one has no options.
func (p *port) follow(socket net.Listener) {
	if p.socket, _ = socket.(*net.TCPListener); p.socket == nil || p.options.SocketControl == nil {
		return
	}
	state, _ := inspect(p.socket) // it has only just begun to listen
	if p.options.Control.Share(state.sharing()); state.ipv6Only {
		p.options.Network = "tcp6"
	}
}

func (p *port) anyIsUp() bool {
	return slices.ContainsFunc(p.subs, func(sub subListener) bool { return sub.down() == nil })
}

func wantsAnyPort(address string) bool {
	_, service, _ := net.SplitHostPort(address)
	number, err := net.LookupPort("tcp", service)
	return err == nil && number == 0
}
