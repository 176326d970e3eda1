package dial

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"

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
	a := &attempt{turn: turn, remote: d.remotes[0]}
	d.attempts[turn] = append(d.attempts[turn], a)
	if d.decisive != nil {
		return
	}
	a.conn, a.err = d.raceFamilies(d.Transports[turn])
	d.settle(a)
	d.catchUp()
}

// raceFamilies is Happy Eyeballs, as in RFC 6555. Its error is the first family's.
func (d *dial) raceFamilies(t transport.Transport) (net.Conn, error) {
	first, second := byFamily(d.remotes)
	if len(second) == 0 {
		return d.oneByOne(d.ctx, t, first)
	}
	ctx, stop := context.WithCancel(d.ctx)
	defer stop()
	headStart, endHeadStart := context.WithTimeout(ctx, familyHeadStart)
	defer endHeadStart()

	rival := make(chan net.Conn)
	go func() {
		var conn net.Conn
		if <-headStart.Done(); ctx.Err() == nil {
			conn, _ = d.oneByOne(ctx, t, second)
		}
		if conn != nil {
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
	case other == nil:
	case err != nil:
		return other, nil
	default:
		_ = other.Close() // nothing was written
	}
	return conn, err
}

// oneByOne gives each address its share of the time. Its error is the first's.
func (d *dial) oneByOne(ctx context.Context, t transport.Transport, remotes []netip.AddrPort) (net.Conn, error) {
	var first error
	for i, remote := range remotes {
		share, cancel := ctx, func() {}
		if deadline, ok := ctx.Deadline(); ok {
			share, cancel = context.WithTimeout(ctx, max(leastShare, time.Until(deadline)/time.Duration(len(remotes)-i)))
		}
		conn, err := t.Dial(share, remote, transport.SoleAttempt, d.DialOptions)
		cancel()
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
