package dial

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netns"
)

// A Call is one transport's try at one address. One that has only a Remote stands
// alone: its claim always holds.
type Call struct {
	Remote netip.AddrPort

	dial      *dial
	transport Handshake
	turn      int
	followed  bool
	// since is when the call began, or else the one whose silence it was skipped for.
	since time.Time

	heard   atomic.Bool
	waiting atomic.Pointer[error]
	gone    chan struct{} // closed when the transport has returned

	// These are the dial's goroutine's, but conn and err are the call's while it is out.
	skipped, out bool
	conn         net.Conn
	err          error
}

func (d *dial) newCall(transport Handshake, turn int, remote netip.AddrPort, followed bool) *Call {
	c := &Call{Remote: remote, dial: d, transport: transport, turn: turn, followed: followed, since: time.Now()}
	d.calls[turn] = append(d.calls[turn], c)
	c.Waiting(syscall.ETIMEDOUT)
	if transport.RuleOut != nil {
		if c.err = transport.RuleOut(remote); c.err != nil {
			return c
		}
	}
	if since, why := transport.Silence.check(remote); why != nil && followed {
		c.since, c.err, c.skipped = since, why, true
	} else {
		c.start()
	}
	return c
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
