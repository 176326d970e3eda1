package dial

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
)

// A Call is one transport's try at one address. One that has only a Remote stands
// alone: its claim always holds.
type Call struct {
	Remote netip.AddrPort

	dial      *dial
	transport Handshake
	turn      int
	followed  bool
	since     time.Time
	// lastChance is until when it is waited for, once the later transports have failed.
	lastChance time.Time

	preparing stopwatch
	heard     atomic.Bool
	waiting   atomic.Pointer[error]
	gone      chan struct{} // closed when the transport has returned

	// These are the dial's goroutine's, but conn and err are the call's while it is out.
	out bool
	// silent is the earlier request for whose sake the call was not started.
	silent *request
	conn   net.Conn
	err    error
}

func (d *dial) newCall(transport Handshake, turn int, remote netip.AddrPort, followed bool) *Call {
	c := &Call{Remote: remote, dial: d, transport: transport, turn: turn, followed: followed, since: time.Now()}
	c.lastChance = c.since.Add(lateLimit)
	d.calls[turn] = append(d.calls[turn], c)
	c.Waiting(syscall.ETIMEDOUT)
	if transport.RuleOut != nil {
		if c.err = transport.RuleOut(remote); c.err != nil {
			return c
		}
	}
	if r := transport.Silence.overdue(remote); r != nil && followed {
		c.silent, c.err = r, fmt.Errorf("as found by an earlier dial: %w", *r.call.waiting.Load())
	} else {
		c.start()
	}
	return c
}

// revive starts a call that was skipped, unless the earlier request is long overdue and
// would still hear of a server that has come up.
func (c *Call) revive() {
	if c.silent == nil {
		return
	}
	c.since, c.lastChance = time.Now(), c.silent.call.since.Add(lateLimit)
	select {
	case <-c.silent.call.gone:
		if fresh := c.since.Add(AnswerLimit); fresh.After(c.lastChance) {
			c.lastChance = fresh
		}
	default:
	}
	if c.lastChance.After(c.since) {
		c.start()
	}
}

func (c *Call) isOut() bool { return c.out }

func (c *Call) start() {
	c.gone, c.out = make(chan struct{}), true
	netns.Go(func() (err error) {
		c.conn, err = c.transport.Connect(c.dial.ctx, c)
		return err
	}, c.end)
}

func (c *Call) end(err error) {
	c.err = err
	close(c.gone)
	c.transport.Silence.ended(c, err)
	if err != nil && c.dial.ctx.Err() != nil {
		return // it was cut short, and Waiting has said more than this error does
	}
	select {
	case c.dial.ended <- c:
	case <-c.dial.ctx.Done():
		if err == nil {
			c.dial.Discard(c.conn)
		}
	}
}

func (c *Call) failure() Failure {
	if c.out {
		return Failure{Remote: c.Remote, Err: *c.waiting.Load(), Pending: true}
	}
	return Failure{Remote: c.Remote, Err: c.err}
}

// Waiting says what has gone wrong if the call gets no further.
func (c *Call) Waiting(why error) { c.waiting.Store(&why) }

// Preparing stops the peer's clock until done is called, for work at this end.
func (c *Call) Preparing() (done func()) {
	c.preparing.start()
	return c.preparing.stop
}

func (c *Call) excused() time.Duration { return min(c.preparing.read(), prepareLimit) }

// Asked says that the request has been sent. The context lasts for as long as the
// answer would matter to later dials, and a transport may go on listening for it.
func (c *Call) Asked() context.Context { return c.transport.Silence.asked(c) }

// Heard says that the peer has begun to answer, which earns it more time.
func (c *Call) Heard() { c.heard.Store(true) }

// Claim says that the peer is ready, and waits until the call may confirm the
// connection. It returns an error if it never may.
func (c *Call) Claim() error {
	if c.dial == nil {
		return nil
	}
	c.transport.Silence.forget(c.Remote)
	select {
	case c.dial.claims <- c:
		return nil
	case <-c.dial.ctx.Done():
		return c.dial.ctx.Err()
	}
}
