package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

// The two hosts of a trial keep in step over one TCP connection. Each sends a greeting,
// and then a partResult for each part, as JSON on a line. No message makes the other run anything.

const (
	reportMagic = "rconn report 1"
	// maxMessage has room for all that clean lets through, however JSON spells it.
	maxMessage = 4 * mib
	// meetingGrace is added to a part's limit, for the peer to stop it and say so.
	meetingGrace = time.Minute
)

var errNotReport = errors.New("the peer is not `rconn report`, or is of another version")

type greeting struct {
	Magic     string
	Inventory []string
	BenchPort uint16 // 0 if the server has not started
	HasSuite  bool
}

type meeting struct {
	conn    net.Conn
	lines   *bufio.Scanner
	unwatch func() bool
}

// meet has the lower address listen. It leaves the port free, for the suite.
func meet(ctx context.Context, local, peer netip.Addr, port uint16, wait time.Duration) (*meeting, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	connect := acceptFrom
	if peer.Less(local) {
		connect = dialUntilThere
	}
	conn, err := connect(waiting, netip.AddrPortFrom(local, port), netip.AddrPortFrom(peer, port))
	if err != nil && waiting.Err() != nil {
		return nil, fmt.Errorf("it did not come in %v; run `rconn report %v` there, and let TCP port %d through (%w)", wait, local, port, err)
	} else if err != nil {
		return nil, err
	}
	m := &meeting{conn, bufio.NewScanner(conn), context.AfterFunc(ctx, func() { _ = conn.Close() })}
	m.lines.Buffer(nil, int(maxMessage))
	return m, nil
}

func acceptFrom(ctx context.Context, local, peer netip.AddrPort) (net.Conn, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local))
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.SetDeadline(time.Now()) })()
	for {
		conn, err := l.Accept()
		if err != nil || conn.RemoteAddr().(*net.TCPAddr).IP.Equal(peer.Addr().AsSlice()) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func dialUntilThere(ctx context.Context, _, peer netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	for {
		conn, err := dialer.DialContext(ctx, "tcp", peer.String())
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(time.Second):
		}
	}
}

func (m *meeting) close() {
	m.unwatch()
	_ = m.conn.Close()
}

func (m *meeting) greet(ours greeting, limit time.Duration) (greeting, error) {
	if err := tell(m, ours, limit); err != nil {
		return greeting{}, err
	}
	theirs, err := hearOf[greeting](m, limit)
	if err != nil || theirs.Magic != reportMagic {
		return greeting{}, cmp.Or(err, errNotReport)
	}
	return theirs, nil
}

type meetingMessage interface{ greeting | partResult }

func tell[M meetingMessage](m *meeting, message M, limit time.Duration) error {
	_ = m.conn.SetDeadline(time.Now().Add(limit).Add(meetingGrace))
	return json.NewEncoder(m.conn).Encode(message)
}

func hearOf[M meetingMessage](m *meeting, limit time.Duration) (message M, _ error) {
	_ = m.conn.SetDeadline(time.Now().Add(limit).Add(meetingGrace))
	if !m.lines.Scan() {
		return message, fmt.Errorf("waiting for its next message: %w", cmp.Or(m.lines.Err(), io.EOF))
	}
	if json.Unmarshal(m.lines.Bytes(), &message) != nil {
		return message, errNotReport
	}
	return message, nil
}
