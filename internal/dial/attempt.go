package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// An attempt is one transport's try at one address. It implements transport.Attempt.
type attempt struct {
	remote netip.AddrPort

	dial    *dial
	turn    int
	silence *silentPeers // the transport's
	// followed says that another transport is waiting its turn.
	followed bool
	since    time.Time
	// waitUntil is how long it is waited for, once the later transports have failed.
	waitUntil time.Time

	preparing               stopwatch
	heard, yielded, claimed atomic.Bool
	alive                   atomic.Pointer[func() bool]
	waiting                 atomic.Pointer[error]
	gone                    chan struct{} // closed when the transport has returned

	// These are the dial's goroutine's, but conn and err are the attempt's while it is out.
	out bool
	// silent is the earlier request for whose sake the attempt was not started.
	silent *request
	conn   net.Conn
	err    error
}

// errNotBegun stands until the transport has said what it is waiting for.
var errNotBegun error = syscall.ETIMEDOUT

func (d *dial) newAttempt(turn int, remote netip.AddrPort, followed bool) *attempt {
	t := d.Transports[turn]
	a := &attempt{remote: remote, dial: d, turn: turn, silence: silenceOf(d.ctx).on(t), followed: followed, since: time.Now()}
	a.waitUntil = a.since.Add(lateLimit)
	d.attempts[turn] = append(d.attempts[turn], a)
	a.waiting.Store(&errNotBegun)
	if a.err = t.RuleOut(d.ctx, remote); a.err != nil {
		return a
	}
	if a.err = d.hooks.vet(d.ctx, remote); a.err != nil {
		return a
	}
	if r := a.silence.overdue(remote); r != nil && followed {
		a.silent, a.err = r, fmt.Errorf("as found by an earlier dial: %w", *r.attempt.waiting.Load())
	} else {
		a.start()
	}
	return a
}

// startIfSkipped starts the attempt after all, unless the earlier request is long overdue
// and would still hear of a server that has come up.
func (a *attempt) startIfSkipped() {
	if a.silent == nil {
		return
	}
	a.since, a.waitUntil = time.Now(), a.silent.attempt.since.Add(lateLimit)
	select {
	case <-a.silent.attempt.gone:
		if fresh := a.since.Add(transport.AnswerLimit); fresh.After(a.waitUntil) {
			a.waitUntil = fresh
		}
	default:
	}
	if a.waitUntil.After(a.since) {
		a.start()
	}
}

// hasTurn reports whether the next transport must wait for it.
func (a *attempt) hasTurn() bool { return a.out && !a.yielded.Load() }

func (a *attempt) start() {
	a.gone, a.out = make(chan struct{}), true
	options := a.dial.DialOptions
	if a == a.dial.attempts[0][0] {
		options.Begun = a.dial.begun
	}
	netns.Go(func() (err error) {
		a.conn, err = a.dial.Transports[a.turn].Dial(a.dial.ctx, a.remote, a, options)
		return err
	}, a.end)
}

func (a *attempt) end(err error) {
	a.err = err
	close(a.gone)
	a.silence.ended(a, err)
	if err == nil || a.dial.ctx.Err() == nil { // else it was cut short, and Waiting has said more
		select {
		case a.dial.ended <- a:
			return
		case <-a.dial.ctx.Done():
		}
	}
	if result, ok := errors.AsType[*transport.TCPResult](err); ok && result.Conn != nil {
		netconn.Reset(result.Conn)
	} else if err == nil {
		netconn.Reset(a.conn)
	}
}

func (a *attempt) failure() Failure {
	if a.out {
		return Failure{Remote: a.remote, Err: *a.waiting.Load(), Pending: true}
	}
	return Failure{Remote: a.remote, Err: a.err}
}

func (a *attempt) Waiting(why error) { a.waiting.Store(&why) }

func (a *attempt) Preparing() (done func()) {
	a.preparing.start()
	return a.preparing.stop
}

// ownTime is how long the attempt has spent at this end, which the peer is not blamed for.
func (a *attempt) ownTime() time.Duration { return min(a.preparing.read(), transport.PrepareLimit) }

func (a *attempt) Asked() context.Context { return a.silence.asked(a) }

func (a *attempt) Heard() { a.heard.Store(true) }

func (a *attempt) Expecting(alive func() bool) { a.alive.Store(&alive) }

// isAlive holds for an attempt that has yet to begin, as some have among thousands.
func (a *attempt) isAlive() bool {
	return a.out && (a.waiting.Load() == &errNotBegun && time.Since(a.since) < transport.LagLimit || a.excused())
}

// excused may be asked by other dials too.
func (a *attempt) excused() bool {
	alive := a.alive.Load()
	return alive != nil && (*alive)()
}

func (a *attempt) AfterTCP() (refused bool) {
	a.silence.forget(a.remote)
	a.yielded.Store(true)
	select {
	case a.dial.yielded <- struct{}{}:
	default:
	}
	select {
	case <-a.dial.tcp:
		return errors.Is(a.dial.tcpErr, syscall.ECONNREFUSED)
	case <-a.dial.ctx.Done():
		return false
	}
}

func (a *attempt) Claim() error {
	if a.claimed.Load() {
		return a.dial.ctx.Err()
	}
	a.silence.forget(a.remote)
	select {
	case a.dial.claims <- a:
		a.claimed.Store(true)
		return nil
	case <-a.dial.ctx.Done():
		return a.dial.ctx.Err()
	}
}
