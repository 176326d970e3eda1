package shm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// A handshake is two packets: the request, with the segment, and the reply.
//
// Each is a greeting: the magic, the version, the length of the fields, those, and text.
// The one field is the rings' size. A request's text is the address that was dialled.
// A reply without fields is a refusal, and its text says why.
const (
	magic            = "rshm"
	handshakeVersion = 2
	maxGreeting      = 512
)

type greeting struct {
	fields []byte
	text   string
}

func (g greeting) marshal() []byte {
	packet := append([]byte(magic), handshakeVersion, byte(len(g.fields)))
	packet = append(append(packet, g.fields...), g.text...)
	return packet[:min(len(packet), maxGreeting)]
}

// A versionError is the peer's version.
type versionError byte

func (e versionError) Error() string {
	return fmt.Sprintf("one end speaks version %d of shm, and the other %d; upgrade the older one", byte(e), handshakeVersion)
}

func (versionError) Unwrap() error { return syscall.EPROTO }

func parseGreeting(packet []byte) (greeting, error) {
	rest, ours := bytes.CutPrefix(packet, []byte(magic))
	switch {
	case !ours || len(rest) < 2:
		return greeting{}, fmt.Errorf("%w: the peer does not speak shm", syscall.EPROTO)
	case rest[0] != handshakeVersion:
		return greeting{}, versionError(rest[0])
	case int(rest[1]) > len(rest[2:]):
		return greeting{}, fmt.Errorf("%w: the peer's greeting is cut short", syscall.EPROTO)
	}
	length, rest := rest[1], rest[2:]
	return greeting{fields: rest[:length], text: string(rest[length:])}, nil
}

func (g greeting) ring() (ringSize, error) {
	if len(g.fields) == 0 || ringSize(g.fields[0]) < minRing || ringSize(g.fields[0]) > maxRing {
		return 0, fmt.Errorf("%w: the peer's rings are not of %d to %d bytes", syscall.EPROTO, minRing.bytes(), maxRing.bytes())
	}
	return ringSize(g.fields[0]), nil
}

func requireSameUser(conn *net.UnixConn) error {
	raw, _ := conn.SyscallConn() // it fails only for a nil socket
	peer, err := peerUser(raw)
	if own := os.Geteuid(); err == nil && peer != own {
		return fmt.Errorf("%w: the peer is user %d, and this process is user %d", syscall.EACCES, peer, own)
	}
	return cmp.Or(err, checkSystem()) // again, since a server can change its user
}

// during runs a part of the handshake, and interrupts it when the context ends.
func during(ctx context.Context, conn *net.UnixConn, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := exchange()
	switch {
	case !stop():
		return context.Cause(ctx)
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w: %s", syscall.ECONNREFUSED, errHungUp.Cause)
	}
	return err
}

// request is the dialler's side. The carrier has the socket, unless it fails.
func request(ctx context.Context, conn *net.UnixConn, ring ringSize, local, remote netip.AddrPort) (c *carrier, err error) {
	// First, so that a stranger is shown nothing.
	if err := requireSameUser(conn); err != nil {
		return nil, err
	}
	file, err := createSegment(ring.segmentSize())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s, err := openSegment(file, ring)
	if err != nil {
		return nil, err
	}
	err = during(ctx, conn, func() error {
		if err := sendWithFile(conn, greeting{[]byte{byte(ring)}, remote.String()}.marshal(), file); err != nil {
			return err
		}
		return readReply(conn)
	})
	if err == nil {
		c, err = newCarrier(conn, s, diallingSide, local, remote)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return c, nil
}

func readReply(conn *net.UnixConn) error {
	packet := make([]byte, maxGreeting)
	n, err := conn.Read(packet)
	if err != nil {
		return err
	}
	reply, err := parseGreeting(packet[:n])
	if err == nil && len(reply.fields) == 0 {
		return fmt.Errorf("%w: the listener says %q", syscall.ECONNREFUSED, reply.text)
	}
	return err
}

// readRequest is the listener's side, up to the reply. The carrier has the socket, unless it fails.
func readRequest(ctx context.Context, conn *net.UnixConn, serves func(netip.AddrPort) error) (*carrier, error) {
	var (
		packet []byte
		file   *os.File
	)
	err := during(ctx, conn, func() (err error) {
		packet, file, err = receiveWithFile(conn, maxGreeting)
		return err
	})
	defer file.Close() // which nil allows
	if err != nil {
		return nil, err
	}
	request, err := parseGreeting(packet)
	if err != nil {
		return nil, err
	}
	ring, err := request.ring()
	if err != nil {
		return nil, err
	}
	remote, err := diallerAddress(conn.RemoteAddr())
	if err != nil {
		return nil, err
	}
	local, err := netip.ParseAddrPort(request.text)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(serves(local), requireOwn(remote.Addr())); err != nil {
		return nil, err
	}
	s, err := openSegment(file, ring)
	if err != nil {
		return nil, err
	}
	c, err := newCarrier(conn, s, listeningSide, local, remote)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return c, nil
}

// The replies need no result: if the peer has gone, the carrier finds that out. The first
// packet on a socket always finds room.

func accept(conn *net.UnixConn, ring ringSize) {
	_, _ = conn.Write(greeting{fields: []byte{byte(ring)}}.marshal())
}

// refuse speaks the dialler's version, so that it shows the text.
func refuse(conn *net.UnixConn, why error) {
	packet := greeting{text: why.Error()}.marshal()
	if other, ok := errors.AsType[versionError](why); ok {
		packet[len(magic)] = byte(other)
	}
	_, _ = conn.Write(packet)
}
