package dial

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"
)

// Package net's own figures for a name with several addresses.
const (
	familyHeadStart = 300 * time.Millisecond
	leastShare      = 2 * time.Second
)

// TCP is a net.Dialer's DialContext. That takes no list of addresses and would look a
// name up again, so the list is walked here, in the way that it documents.
type TCP func(ctx context.Context, network, address string) (net.Conn, error)

func (t TCP) takeTurn(d *dial, turn int) {
	// After this, no claim is granted until TCP has had its turn.
	for d.claimant != nil && !d.over() {
		d.wait(time.Time{})
	}
	call := &Call{turn: turn, Remote: d.remotes[0]}
	d.calls[turn] = append(d.calls[turn], call)
	if d.decisive != nil {
		return
	}
	if host, _, _ := net.SplitHostPort(d.Address); host == "" {
		call.conn, call.err = t(d.ctx, d.Network, d.Address)
	} else {
		call.conn, call.err = t.raceFamilies(d.ctx, d.Network, d.remotes)
	}
	d.settle(call)
	d.catchUp()
}

// raceFamilies is Happy Eyeballs, as in RFC 6555. Its error is the first family's.
func (t TCP) raceFamilies(ctx context.Context, network string, remotes []netip.AddrPort) (net.Conn, error) {
	first, second := byFamily(remotes)
	if len(second) == 0 {
		return t.oneByOne(ctx, network, first)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	headStart, endHeadStart := context.WithTimeout(ctx, familyHeadStart)
	defer endHeadStart()

	rival := make(chan net.Conn)
	go func() {
		var conn net.Conn
		if <-headStart.Done(); ctx.Err() == nil {
			conn, _ = t.oneByOne(ctx, network, second)
		}
		if conn != nil {
			stop()
		}
		rival <- conn
	}()
	conn, err := t.oneByOne(ctx, network, first)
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
func (t TCP) oneByOne(ctx context.Context, network string, remotes []netip.AddrPort) (net.Conn, error) {
	var first error
	for i, remote := range remotes {
		share, cancel := ctx, func() {}
		if deadline, ok := ctx.Deadline(); ok {
			share, cancel = context.WithTimeout(ctx, max(leastShare, time.Until(deadline)/time.Duration(len(remotes)-i)))
		}
		conn, err := t(share, network, remote.String())
		cancel()
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
