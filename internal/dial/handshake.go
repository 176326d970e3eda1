package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// A Handshake is a transport whose server accepts nothing until the dialler has
// confirmed it. iWARP comes close: its server sees a connection that is reset at once.
type Handshake struct {
	// RuleOut, if set, spares a call that is bound to fail. It must not block.
	RuleOut func(netip.AddrPort) error
	// Connect dials one address. Its context ends when the dial does.
	Connect func(context.Context, *Call) (net.Conn, error)
	// Silence, if set, spares dials the wait for a peer that has not answered.
	Silence *Silence
}

// silentAddresses is how many of a name's addresses can be waited for in a turn that
// has a limit.
const silentAddresses = 4

// takeTurn calls the next address when the one before has failed, or has had its
// share of the time.
func (h Handshake) takeTurn(d *dial, turn int) {
	remotes, begun := d.callable(), time.Now()
	patience, followed := d.patience(turn)
	gap := patience / time.Duration(min(len(remotes), silentAddresses))
	if !followed {
		gap = d.stagger(len(remotes))
	}

	var latest *Call
	for {
		for len(remotes) > 0 && (latest == nil || !latest.out || time.Since(latest.since) >= gap) {
			latest = d.newCall(h, turn, remotes[0], followed)
			remotes = remotes[1:]
		}
		var end, next time.Time
		if followed {
			end = d.endOfTurn(turn, begun, patience)
		}
		if len(remotes) > 0 {
			next = latest.since.Add(gap)
		}
		if !slices.ContainsFunc(d.calls[turn], (*Call).isOut) || followed && time.Until(end) <= 0 {
			return
		}
		d.wait(earlier(end, next))
		if d.over() {
			return
		}
	}
}

// patience is how long a transport that another follows may wait for an answer.
func (d *dial) patience(turn int) (_ time.Duration, followed bool) {
	sharers := time.Duration(len(d.Transports) - 1 - turn)
	if sharers == 0 || d.lastTurn.IsZero() {
		return AnswerLimit, sharers > 0
	}
	return max(0, min(AnswerLimit, time.Until(d.lastTurn)/sharers)), true
}

// stagger is the time between the last transport's calls.
func (d *dial) stagger(calls int) time.Duration {
	if deadline, ok := d.ctx.Deadline(); ok {
		return min(AnswerLimit, time.Until(deadline)/time.Duration(calls))
	}
	return AnswerLimit
}

func (d *dial) endOfTurn(turn int, begun time.Time, patience time.Duration) time.Time {
	var extra time.Duration
	for _, call := range d.calls[turn] {
		if call.out && call.heard.Load() {
			extra = max(extra, handshakeLimit-patience)
		} else if call.out {
			extra = max(extra, call.excused())
		}
	}
	return earlier(begun.Add(patience+extra), d.lastTurn)
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
