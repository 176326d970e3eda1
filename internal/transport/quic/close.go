package quic

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// ending is a carrier's way from Close to its release.
//
// To close a QUIC connection is to drop what is in flight, and so is to exit. But the peer's
// Close is waiting to hear that its bytes have arrived. So both wait for the peer to confirm
// the trunk's answers.
type ending struct {
	// answers is where the trunk's bytes ended after the last delivery.
	answers               socket.Position
	deliveredAt, closedAt time.Time

	closed, stopped, released bool
	failure                   error
	linger                    *time.Timer
	news                      chan struct{} // is made by settle, and closed by announce
}

func (c *carrier) Close() {
	c.closed, c.closedAt = true, time.Now()
	if !c.stopped {
		c.linger = time.AfterFunc(time.Until(c.deliveredAt.Add(socket.HangUpWait)), func() { c.fail(nil) })
		c.sender.Wake()
	}
}

// fail is stop for a caller who does not have the lock.
func (c *carrier) fail(failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(failure)
}

// stop ends both goroutines, of which the receiver hangs up. Only a closed carrier stops
// without a failure.
func (c *carrier) stop(failure error) {
	if c.stopped {
		return
	}
	if c.stopped, c.failure = true, failure; !c.closed {
		c.handler.Failed(failure)
	}
	_ = c.stream.SetReadDeadline(time.Unix(1, 0)) // it never fails
	c.sender.Wake()
}

func (c *carrier) hangUp() {
	_ = c.conn.CloseWithError(codeOf(c.failure), "") // it never fails
	c.release()
	c.handler.Released()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, timer := range []*time.Timer{c.keepAlive.timer, c.in.ackTimer, c.linger} {
		if timer != nil {
			timer.Stop()
		}
	}
	c.out.queue.Drop(c.out.queue.Len())
	c.released = true
	c.announce()
}

func (c *carrier) announce() {
	if c.news != nil {
		close(c.news)
		c.news = nil
	}
}

// settle waits briefly until the process could exit without leaving the peer in doubt. If the
// carrier is closed, it waits until the UDP socket has been given up.
func (c *carrier) settle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers, since := c.answers, c.deliveredAt
	if c.closed {
		since = c.closedAt
	}
	for limit := since.Add(socket.CloseWait); !c.released && (c.closed || c.out.confirmed < answers) && time.Until(limit) > 0; {
		if c.news == nil {
			c.news = make(chan struct{})
		}
		news := c.news
		c.askForConfirmation()
		c.mu.Unlock()
		select {
		case <-news:
		case <-time.After(time.Until(limit)):
		}
		c.mu.Lock()
	}
}

func (c *carrier) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}
