package resume

import (
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/counters"
)

// A report is what people are told of a carrier's moves.
type report struct {
	// now needs no lock, and is nil until the first move.
	now   atomic.Pointer[whereabouts]
	moves atomic.Uint64

	// The carrier's lock guards these.
	untold  []error
	telling bool
}

type whereabouts struct {
	route  counters.Route
	reason error
}

func (c *Carrier) where() (_ counters.Route, reason error) {
	if now := c.report.now.Load(); now != nil {
		return now.route, now.reason
	}
	return c.info.Route, nil
}

// noteReason says why the carrier is on TCP, or with nil that it is not.
func (c *Carrier) noteReason(reason error) {
	c.report.now.Store(&whereabouts{c.qp.Stream().Route(), reason})
}

// maxUntold is for a logger that blocks.
const maxUntold = 64

func (c *Carrier) noteMove(reason error) {
	r := &c.report
	r.moves.Add(1)
	if c.noteReason(reason); len(r.untold) < maxUntold {
		r.untold = append(r.untold, reason)
	}
	if !r.telling {
		r.telling = true
		go c.tell()
	}
}

func (c *Carrier) tell() {
	r := &c.report
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; len(r.untold) > 0; r.untold = r.untold[1:] {
		reason := r.untold[0]
		c.mu.Unlock()
		c.options.Moved(reason)
		c.mu.Lock()
	}
	r.telling = false
}
