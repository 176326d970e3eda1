package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// Package net's own figures for a name with several addresses.
const (
	familyHeadStart = 300 * time.Millisecond
	leastShare      = 2 * time.Second
)

// nativeTurn is for TCP. A net.Dialer takes no list of addresses and would look a name up
// again, so the list is walked here, in the way that it documents.
func (d *dial) nativeTurn(turn int) {
	// After this, no claim is granted until TCP has had its turn.
	for d.claimant != nil && !d.over() {
		d.wait(time.Time{})
	}
	a := &attempt{turn: turn, remote: d.remotes[0], err: d.tcpErr}
	d.attempts[turn] = append(d.attempts[turn], a)
	if d.decisive != nil {
		return
	}
	if a.err == nil {
		var reached tcpConn
		if reached, a.err = d.raceFamilies(d.Transports[turn]); a.err == nil {
			a.conn, a.remote = reached.Conn, reached.remote
		}
	}
	d.tcpErr = a.err
	close(d.tcp)
	d.settle(a)
	d.catchUp()
}

var errPassedOver = errors.New("it was not tried, since TCP had connected")

// takeTCPResult lets what an attempt has had of TCP stand for TCP's own turn.
func (d *dial) takeTCPResult(a *attempt, result *transport.TCPResult) {
	native := slices.IndexFunc(d.Transports, func(t transport.Transport) bool { return t.Properties().Native })
	switch {
	case result.Conn == nil:
		select {
		case <-d.tcp:
		default:
			if len(d.remotes) == 1 && errors.Is(result.Err, syscall.ECONNREFUSED) {
				d.tcpErr = result.Err
			}
		}
	case d.decisive != nil:
		netconn.Reset(result.Conn)
	default:
		for turn := len(d.attempts); turn <= native; turn++ {
			d.attempts = append(d.attempts, []*attempt{{turn: turn, remote: a.remote, err: errPassedOver}})
		}
		d.decisive = &attempt{turn: native, remote: a.remote, conn: result.Conn}
	}
}

// A tcpConn knows what was dialled, which for a wildcard is not its RemoteAddr.
type tcpConn struct {
	net.Conn
	remote netip.AddrPort
}

// raceFamilies is Happy Eyeballs, as in RFC 6555. Its error is the first family's.
func (d *dial) raceFamilies(t transport.Transport) (tcpConn, error) {
	first, second := byFamily(d.remotes)
	if len(second) == 0 {
		return d.oneByOne(d.ctx, t, first)
	}
	ctx, stop := context.WithCancel(d.ctx)
	defer stop()
	headStart, endHeadStart := context.WithTimeout(ctx, familyHeadStart)
	defer endHeadStart()

	rival := make(chan tcpConn)
	go func() {
		var conn tcpConn
		if <-headStart.Done(); ctx.Err() == nil {
			conn, _ = d.oneByOne(ctx, t, second)
		}
		if conn.Conn != nil {
			stop()
		}
		rival <- conn
	}()
	conn, err := d.oneByOne(ctx, t, first)
	if err == nil {
		stop()
	}
	endHeadStart()
	switch other := <-rival; {
	case other.Conn == nil:
	case err != nil:
		return other, nil
	default:
		_ = other.Close() // nothing was written
	}
	return conn, err
}

// oneByOne gives each address its share of the time. Its error is the first's.
func (d *dial) oneByOne(ctx context.Context, t transport.Transport, remotes []netip.AddrPort) (tcpConn, error) {
	var first error
	for i, remote := range remotes {
		share, cancel := ctx, func() {}
		if deadline, ok := ctx.Deadline(); ok {
			share, cancel = context.WithTimeout(ctx, max(leastShare, time.Until(deadline)/time.Duration(len(remotes)-i)))
		}
		conn, err := d.hooks.dialTCP(remote, func() (net.Conn, error) { return t.Dial(share, remote, transport.SoleAttempt, d.DialOptions) })
		cancel()
		if err == nil || ctx.Err() != nil {
			return tcpConn{conn, remote}, err
		}
		first = cmp.Or(first, err)
	}
	return tcpConn{}, first
}
