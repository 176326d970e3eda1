package shm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A handshake is three packets: the request, with the segment; the reply; and a
// doorbell, by which the dialler confirms that it has not given up.
//
// The first two are a greeting: the magic, the version, the length of an rsocket
// Hello, that Hello, and text. A request's text is the address that was dialled.
// A reply without a Hello is a refusal, and its text says why.
const (
	magic            = "rshm"
	handshakeVersion = 1
	maxGreeting      = 512
)

type greeting struct {
	hello []byte
	text  string
}

func (g greeting) marshal() []byte {
	packet := append([]byte(magic), handshakeVersion, byte(len(g.hello)))
	packet = append(append(packet, g.hello...), g.text...)
	return packet[:min(len(packet), maxGreeting)]
}

func parseGreeting(packet []byte) (greeting, error) {
	rest, ours := bytes.CutPrefix(packet, []byte(magic))
	switch {
	case !ours || len(rest) < 2:
		return greeting{}, fmt.Errorf("%w: the peer does not speak shm", syscall.EPROTO)
	case rest[0] != handshakeVersion:
		return greeting{}, fmt.Errorf("%w: the peer speaks version %d of shm, not %d", syscall.EPROTO, rest[0], handshakeVersion)
	case int(rest[1]) > len(rest[2:]):
		return greeting{}, fmt.Errorf("%w: the peer's greeting is cut short", syscall.EPROTO)
	}
	length, rest := rest[1], rest[2:]
	return greeting{hello: rest[:length], text: string(rest[length:])}, nil
}

// meet learns how many cells the peer uses, and has the stream send nothing in a
// SEND that a cell cannot hold.
func (c *connector) meet(s *qpstream.Stream, peer rsocket.Hello) {
	c.qp.out.fit(int(peer.Credits) + rsocket.ControlMargin)
	peer.Extension.SlotSize = min(peer.Extension.SlotSize, maxPayload)
	s.Meet(peer)
}

func (c *connector) requireSameUser() error {
	peer, err := peerUser(c.raw)
	if own := os.Geteuid(); err == nil && peer != own {
		return fmt.Errorf("%w: the peer is user %d, and this process is user %d", syscall.EACCES, peer, own)
	}
	return cmp.Or(err, checkSystem()) // again, since a server can change its user
}

// during runs a part of the handshake, and interrupts it when the context ends.
func (c *connector) during(ctx context.Context, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.SetDeadline(time.Unix(1, 0)) })
	err := exchange()
	switch {
	case !stop():
		return context.Cause(ctx)
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w: %w", syscall.ECONNREFUSED, errHungUp)
	}
	return err
}

// request is the dialler's side, and confirms only if claim allows. The stream is not started.
func (c *connector) request(ctx context.Context, claim func() error) (*qpstream.Stream, error) {
	// First, so that a stranger is shown nothing.
	if err := c.requireSameUser(); err != nil {
		return nil, err
	}
	file, err := createSegment()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if c.segment, err = mapSegment(file); err != nil {
		return nil, err
	}
	s, err := c.openStream()
	if err != nil {
		return nil, err
	}
	err = c.during(ctx, func() error {
		if err := sendWithFile(c.socket, greeting{s.Hello().Marshal(), c.remote.String()}.marshal(), file); err != nil {
			return err
		}
		return c.readReply(s)
	})
	if err == nil {
		err = claim()
	}
	if err == nil {
		_, err = c.socket.Write(doorbell)
	}
	if err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

func (c *connector) readReply(s *qpstream.Stream) error {
	packet := make([]byte, maxGreeting)
	n, err := c.socket.Read(packet)
	if err != nil {
		return err
	}
	reply, err := parseGreeting(packet[:n])
	if err != nil {
		return err
	}
	if len(reply.hello) == 0 {
		return fmt.Errorf("%w: the listener says %q", syscall.ECONNREFUSED, reply.text)
	}
	peer, err := rsocket.ParseHello(reply.hello)
	if err == nil {
		c.meet(s, peer)
	}
	return err
}

// answer is the listener's side. The stream is not started.
func (c *connector) answer(ctx context.Context, serves func(netip.AddrPort) error) (s *qpstream.Stream, err error) {
	err = c.during(ctx, func() (err error) {
		if s, err = c.readRequest(serves); err != nil {
			_, _ = c.socket.Write(greeting{text: err.Error()}.marshal()) // the peer may have gone
			return err
		}
		if _, err = c.socket.Write(greeting{hello: s.Hello().Marshal()}.marshal()); err == nil {
			_, err = c.socket.Read(make([]byte, len(doorbell)))
		}
		return err
	})
	if err != nil && s != nil {
		s.Abandon()
		s = nil
	}
	return s, err
}

func (c *connector) readRequest(serves func(netip.AddrPort) error) (*qpstream.Stream, error) {
	packet, file, err := receiveWithFile(c.socket, maxGreeting)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	request, err := parseGreeting(packet)
	if err != nil {
		return nil, err
	}
	peer, err := rsocket.ParseHello(request.hello)
	if err != nil {
		return nil, err
	}
	if c.remote, err = diallerAddress(c.socket.RemoteAddr()); err != nil {
		return nil, err
	}
	if c.local, err = netip.ParseAddrPort(request.text); err != nil {
		return nil, err
	}
	if err := errors.Join(serves(c.local), requireOwn(c.remote.Addr())); err != nil {
		return nil, err
	}
	if c.segment, err = mapSegment(file); err != nil {
		return nil, err
	}
	s, err := c.openStream()
	if err == nil {
		c.meet(s, peer)
	}
	return s, err
}
