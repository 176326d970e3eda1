package rdma

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/stream"
)

// longestWait is about TCP's. The kernel gives a request up too, but never if its
// own queue pair has failed.
const longestWait = 2 * time.Minute

// DialOptions adjust a dial.
type DialOptions struct {
	Family Family
	// Local is the address to dial from. The route chooses what it leaves open.
	Local netip.AddrPort
	// AnswerLimit bounds the wait for the peer, from when the request is sent.
	// A peer that outlasts it is not asked again for a while. If it is zero, the
	// peer is always asked, and has two minutes at most.
	AnswerLimit time.Duration
	// KeepAlive is the time between probes: 15 s if zero, and none if negative.
	KeepAlive time.Duration
	// Sizes have been checked.
	Sizes stream.Sizes
	Path  cm.PathOptions
}

// localFor gives a local address that names no IP the wildcard of the remote's family.
func (o DialOptions) localFor(remote netip.AddrPort) netip.AddrPort {
	switch ip := o.Local.Addr().Unmap(); {
	case ip.IsValid() && !ip.IsUnspecified():
		return o.Local
	case o.Local.Port() == 0:
		return netip.AddrPort{}
	case remote.Addr().Is4():
		return netip.AddrPortFrom(netip.IPv4Unspecified(), o.Local.Port())
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), o.Local.Port())
}

// Dial connects to the first of the addresses that takes the connection. It
// calls resolve for them only if the host has RDMA at all.
func (h *Host) Dial(
	ctx context.Context, resolve func() ([]netip.AddrPort, error), options DialOptions,
) (*stream.Stream, error) {
	stack, err := h.acquire()
	if err != nil {
		return nil, err
	}
	defer h.release()

	remotes, firstErr := resolve()
	for _, remote := range remotes {
		s, err := h.dialOne(ctx, stack, remote, options)
		for try := 1; try < maxTries && options.worthRetrying(err); try++ {
			s, err = h.dialOne(ctx, stack, remote, options)
		}
		if err == nil {
			return s, nil
		}
		if firstErr == nil || stream.BeyondLimit(err) {
			firstErr = err
		}
	}
	return nil, firstErr
}

const maxTries = 4

// worthRetrying knows iWARP's accidents: the port that the connection manager has
// picked is taken in TCP, or a C server has spoken too soon.
func (o DialOptions) worthRetrying(err error) bool {
	return o.Family == IWARP && (errors.Is(err, cm.ErrGarbledReply) || o.Local.Port() == 0 && errors.Is(err, syscall.EADDRINUSE))
}

func (h *Host) dialOne(ctx context.Context, stack *stack, remote netip.AddrPort, options DialOptions) (*stream.Stream, error) {
	// As in package net, to dial a wildcard is to dial this host.
	if ip := remote.Addr(); ip.IsLoopback() || ip.IsUnspecified() {
		return nil, cm.ErrLoopback
	}
	if why := h.silent.check(remote.Addr()); why != nil && options.AnswerLimit > 0 {
		return nil, why
	}
	outgoing, err := stack.Resolve(ctx, options.localFor(remote), remote, options.Path)
	if errors.Is(err, cm.ErrNoRoute) {
		// The stack outlives the host's last device for as long as it has users.
		if _, absent := h.devices(); absent != nil {
			err = absent
		}
	}
	if err != nil {
		return nil, err
	}
	connector, limit := h.newConnector(&outgoing.Conn, options.Family, options.Sizes), cmp.Or(options.AnswerLimit, longestWait)
	connector.dialled = true
	hangUp := connector.Close
	s, err := connector.openStream(ctx, stack)
	if err == nil {
		if err = introduce(ctx, outgoing, s, limit); err == nil {
			s.Start(options.KeepAlive)
			return s, nil
		}
		hangUp = connector.abandon(s)
	}
	if errors.Is(err, errNoAnswerYet) {
		err = explainSilence(connector.device, limit)
		h.silent.remember(outgoing, hangUp, err)
	} else {
		go hangUp() //nolint:errcheck // it can sleep, and the next transport should not wait
	}
	return nil, err
}

var errNoAnswerYet = errors.New("the answer limit has passed")

func introduce(ctx context.Context, outgoing *cm.Outgoing, s *stream.Stream, answerLimit time.Duration) error {
	if err := outgoing.Request(s.Hello().Marshal()); err != nil {
		return err
	}
	answer, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	reply, err := outgoing.Reply(answer)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errNoAnswerYet
	} else if err != nil {
		return err
	}
	peer, err := rsocket.ParseHello(reply)
	if err != nil {
		return err
	}
	s.Meet(peer)
	return outgoing.Establish()
}
