// Package dial gives each transport its turn at the addresses of a name, so that a
// dial reaches whatever package net would, and the server accepts one connection.
//
// A server's kernel accepts a TCP connection whether or not the dialler still wants
// it. So TCP runs alone, and to its end (native.go). The other transports need a last
// message from the dialler, so their attempts can overlap (overlap.go): each runs on a
// goroutine of its own, may outlast its turn, and must claim the dial before it sends
// that message.
package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

const (
	// handshakeLimit takes transport.AnswerLimit's place once the peer has been heard.
	handshakeLimit = 2 * time.Second
	// lateLimit is how long an attempt is waited for when all later transports have
	// failed. It lets the kernel repeat a lost RDMA request once.
	lateLimit = 5 * time.Second
	// openLimit is about the longest that an Opener takes. It does not watch the context.
	openLimit = 25 * time.Millisecond
	// cleanUpLimit is how long a dial that has failed waits for its attempts to leave.
	cleanUpLimit = 20 * time.Millisecond
)

// A Plan says where to dial, and how.
type Plan struct {
	transport.DialOptions
	Resolver *net.Resolver
	// Transports has the preferred one first.
	Transports []transport.Transport

	hooks *hooks
}

// A Failure says why a transport gave no connection.
type Failure struct {
	Remote netip.AddrPort
	Err    error
	// Pending means that the dial left before the transport had given up. Err then
	// says what it was waiting for.
	Pending bool
}

// An Outcome is how a dial has ended.
type Outcome struct {
	// Conn is nil if the dial has failed.
	Conn net.Conn
	// Remote is the address that Conn was dialled at.
	Remote netip.AddrPort
	// Failures is indexed as Transports is. With a Conn, it ends before the transport
	// that made it. Without, it ends with the one whose failure is the dial's.
	Failures []Failure
}

// A dial is the state of one Dial. Attempts touch only its plan, context and channels.
type dial struct {
	Plan
	ctx     context.Context // ends with the dial
	remotes []netip.AddrPort
	begun   *trunk.Opening // for the first attempt
	// lastTurn is when the last transport begins at the latest, or zero.
	lastTurn time.Time

	claims, ended chan *attempt
	// tcp is closed when TCP has had its turn, and tcpErr is then its error. Before that it
	// may be set by an attempt that has dialled TCP on its way.
	tcp    chan struct{}
	tcpErr error
	// yielded wakes the dial for an attempt that has ended its turn.
	yielded  chan struct{}
	claimant *attempt
	attempts [][]*attempt // by turn
	decisive *attempt     // has connected, or failed fatally
}

// Dial returns an error if the address stands for none that can be dialled. It
// returns when ctx ends, whatever its attempts are waiting for.
func (p Plan) Dial(ctx context.Context) (Outcome, error) {
	p.hooks, ctx = newHooks(ctx, p.DialOptions)
	remotes, err := p.resolve(ctx)
	if err != nil {
		return Outcome{}, err
	}
	outcome := p.dialAny(ctx, remotes)
	p.hooks.finish(ctx, outcome)
	return outcome, nil
}

func (p Plan) dialAny(ctx context.Context, remotes []netip.AddrPort) Outcome {
	conn, begun := p.openAtOnce(ctx, remotes)
	if conn != nil {
		return Outcome{Conn: conn, Remote: remotes[0]}
	}
	defer begun.Abandon()
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	d := &dial{Plan: p, ctx: ctx, remotes: remotes, begun: begun, claims: make(chan *attempt), ended: make(chan *attempt)}
	d.tcp, d.yielded = make(chan struct{}), make(chan struct{}, 1)
	if deadline, ok := ctx.Deadline(); ok {
		// Well over half of the time is left to the last transport.
		d.lastTurn = time.Now().Add(time.Until(deadline) / 5 * 2)
	}
	for turn, t := range p.Transports {
		d.attempts = append(d.attempts, nil)
		if t.Properties().Native {
			d.nativeTurn(turn)
		} else {
			d.overlappingTurn(turn)
		}
		if d.over() {
			break
		}
	}
	d.awaitLateAnswers()
	outcome := d.outcome()
	leave()
	if outcome.Conn == nil {
		d.awaitCleanUp()
	}
	return outcome
}

// openAtOnce spares most dials on an open trunk their goroutine and timers.
func (p Plan) openAtOnce(ctx context.Context, remotes []netip.AddrPort) (net.Conn, *trunk.Opening) {
	first, ok := p.Transports[0].(transport.Opener)
	if deadline, set := ctx.Deadline(); set && time.Until(deadline) < openLimit {
		return nil, nil
	}
	if !ok || ctx.Err() != nil || remotes[0].Addr().IsUnspecified() || p.Transports[0].RuleOut(ctx, remotes[0]) != nil {
		return nil, nil
	}
	if p.hooks.vet(ctx, remotes[0]) != nil {
		return nil, nil
	}
	return first.Open(ctx, remotes[0], p.DialOptions)
}

// awaitCleanUp lets a caller try again at once with the same port, or the same pinned
// memory. It leaves out the attempts that may go on listening.
func (d *dial) awaitCleanUp() {
	giveUp := time.After(cleanUpLimit)
	for _, a := range d.attempts[len(d.attempts)-1] {
		if a.out && !a.followed {
			select {
			case <-a.gone:
			case <-giveUp:
				return
			}
		}
	}
}

func (d *dial) over() bool { return d.decisive != nil || d.ctx.Err() != nil }

// wait returns after one event, or at the given time unless that is zero.
func (d *dial) wait(until time.Time) {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	claims := d.claims
	if d.claimant != nil {
		claims = nil
	}
	select {
	case d.claimant = <-claims:
	case a := <-d.ended:
		d.settle(a)
	case <-d.yielded:
	case <-due:
	case <-d.ctx.Done():
	}
}

func (d *dial) settle(a *attempt) {
	a.out = false
	if d.claimant == a {
		d.claimant = nil
	}
	if result, ok := errors.AsType[*transport.TCPResult](a.err); ok {
		a.err = result.Why
		d.takeTCPResult(a, result)
	}
	if d.decisive == nil && (a.err == nil || transport.IsFatal(a.err)) {
		d.decisive = a
	}
}

// catchUp takes in what has happened while TCP was dialling.
func (d *dial) catchUp() {
	for {
		claims := d.claims
		if d.claimant != nil || d.over() {
			claims = nil
		}
		select {
		case d.claimant = <-claims:
		case a := <-d.ended:
			d.settle(a)
		default:
			return
		}
	}
}

// awaitLateAnswers is for a server that is slow, and has only an earlier transport. It
// leaves the caller half of its time, for another server.
func (d *dial) awaitLateAnswers() {
	var halfTime time.Time
	if deadline, ok := d.ctx.Deadline(); ok {
		halfTime = time.Now().Add(time.Until(deadline) / 2)
	}
	attempts := slices.Concat(d.attempts...)
	for _, a := range attempts {
		if !d.over() {
			a.startIfSkipped()
		}
	}
	for !d.over() {
		until := time.Now()
		for _, a := range attempts {
			if a.out && a.waitUntil.After(until) {
				until = a.waitUntil
			}
		}
		switch until = earlier(until, halfTime); {
		case d.claimant != nil:
			d.wait(time.Time{})
		case time.Until(until) > 0:
			d.wait(until)
		default:
			return
		}
	}
}

func (d *dial) outcome() (o Outcome) {
	for turn, attempts := range d.attempts {
		if d.decisive == nil || d.decisive.turn != turn {
			o.Failures = append(o.Failures, mostInformative(attempts).failure())
			continue
		}
		// A transport may keep its attempt, and the collector could then never close this.
		o.Conn, d.decisive.conn = d.decisive.conn, nil
		if o.Conn == nil {
			o.Failures = append(o.Failures, d.decisive.failure())
		} else {
			o.Remote = d.decisive.remote
		}
		break
	}
	return o
}

// mostInformative takes the first address, as package net does. But a server is seldom on all of its
// host's addresses, so anything else says more than a bare refusal. One that was not dialled says least.
func mostInformative(attempts []*attempt) *attempt {
	rank := func(a *attempt) int {
		err := a.failure().Err
		if _, forbidden := errors.AsType[*Forbidden](err); forbidden {
			return 2
		} else if errors.Is(err, transport.ErrNoListener) {
			return 1
		}
		return 0
	}
	return slices.MinFunc(attempts, func(a, b *attempt) int { return rank(a) - rank(b) })
}
