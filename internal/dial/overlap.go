package dial

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// silentAddresses is how many of a name's addresses can be waited for in a turn that
// has a limit.
const silentAddresses = 4

type answerLimitKey struct{}

// WithAnswerLimit returns a context under which dials wait that long for an answer, in place of
// transport.AnswerLimit. It lets tests use the default list on a machine that is far too slow.
func WithAnswerLimit(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, answerLimitKey{}, limit)
}

func (d *dial) answerLimit() time.Duration {
	if limit, ok := d.ctx.Value(answerLimitKey{}).(time.Duration); ok {
		return limit
	}
	return transport.AnswerLimit
}

// overlappingTurn is for a transport whose server accepts nothing until the dialler has
// confirmed it. iWARP comes close: its server sees a connection that is reset at once.
//
// It tries the next address when the one before has failed, or has had its share of the
// time. It returns when the dial is over, or the next transport is due.
func (d *dial) overlappingTurn(turn int) {
	remotes, begun := d.interleaved(), time.Now()
	allowed, followed := d.answerTime(turn)
	gap := allowed / time.Duration(min(len(remotes), silentAddresses))
	if !followed {
		gap = d.stagger(len(remotes))
	}

	var latest *attempt
	var renewed time.Time // when an attempt was last found alive
	var lag lagCount
	for {
		for len(remotes) > 0 && (latest == nil || !latest.hasTurn() || time.Since(latest.since) >= gap) {
			latest = d.newAttempt(turn, remotes[0], followed)
			remotes = remotes[1:]
		}
		var end, next time.Time
		now := time.Now()
		if followed {
			end = d.endOfTurn(turn, begun, allowed, renewed)
			if !now.Before(end) && (slices.ContainsFunc(d.attempts[turn], (*attempt).isAlive) || lag.excuses(end)) {
				renewed = time.Now()
				end = d.endOfTurn(turn, begun, allowed, renewed)
			}
		}
		if len(remotes) > 0 {
			next = latest.since.Add(gap)
		}
		if !slices.ContainsFunc(d.attempts[turn], (*attempt).hasTurn) || followed && !now.Before(end) {
			return
		}
		d.wait(earlier(end, next))
		if d.over() {
			return
		}
	}
}

// A lagCount is how often a turn has been renewed because this process was behind, as when
// thousands of dials start at once. The peer may not even have been asked yet.
type lagCount int

func (c *lagCount) excuses(due time.Time) bool {
	const most, late = 3, transport.AnswerLimit / 10
	runtime.Gosched() // a goroutine that a timer wakes has jumped the queue
	*c++
	return *c <= most && time.Since(due) > late
}

// answerTime is how long a transport that another follows may wait for an answer.
func (d *dial) answerTime(turn int) (_ time.Duration, followed bool) {
	sharers := time.Duration(len(d.Transports) - 1 - turn)
	if sharers == 0 || d.lastTurn.IsZero() {
		return d.answerLimit(), sharers > 0
	}
	return max(0, min(d.answerLimit(), time.Until(d.lastTurn)/sharers)), true
}

// stagger is the time between the last transport's attempts.
func (d *dial) stagger(attempts int) time.Duration {
	if deadline, ok := d.ctx.Deadline(); ok {
		return min(transport.AnswerLimit, time.Until(deadline)/time.Duration(attempts))
	}
	return transport.AnswerLimit
}

func (d *dial) endOfTurn(turn int, begun time.Time, allowed time.Duration, renewed time.Time) time.Time {
	var extra time.Duration
	for _, a := range d.attempts[turn] {
		if a.out && a.heard.Load() {
			extra = max(extra, handshakeLimit-allowed)
		} else if a.out {
			extra = max(extra, a.ownTime())
		}
	}
	return earlier(begun.Add(max(allowed+extra, renewed.Add(transport.AnswerLimit).Sub(begun))), d.lastTurn)
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
