package resume

import (
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// waiters lets callers poll whichever QP the carrier has, without its lock. On TCP there is
// nothing to poll, since the link's goroutines take all news in.
type waiters struct {
	qp atomic.Pointer[qpstream.Raw] // nil on TCP

	mu          sync.Mutex // comes after the carrier's
	subscribers int
}

// moveTo takes the subscribers along.
func (w *waiters) moveTo(qp *qpstream.Raw) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.whileSubscribed((*poller.Slot).Unsubscribe)
	w.qp.Store(qp)
	w.whileSubscribed((*poller.Slot).Subscribe)
}

func (w *waiters) whileSubscribed(do func(*poller.Slot)) {
	if qp := w.qp.Load(); qp != nil && w.subscribers > 0 {
		do(qp.Slot())
	}
}

func (w *waiters) add(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.whileSubscribed((*poller.Slot).Unsubscribe)
	w.subscribers += n
	w.whileSubscribed((*poller.Slot).Subscribe)
}

// Subscribe implements trunk.Carrier.
func (c *Carrier) Subscribe() { c.waiters.add(1) }

// Unsubscribe implements trunk.Carrier.
func (c *Carrier) Unsubscribe() { c.waiters.add(-1) }

// Poll implements trunk.Carrier.
func (c *Carrier) Poll() {
	if qp := c.waiters.qp.Load(); qp != nil {
		qp.Poll()
	}
}

// AfterWrite implements trunk.Carrier.
func (c *Carrier) AfterWrite() {
	if qp := c.waiters.qp.Load(); qp != nil {
		qp.AfterWrite()
	}
}

// Wait implements trunk.Carrier. A caller who sleeps through a move is woken all the same, by the
// new QP's event loop.
func (c *Carrier) Wait(policy *poller.Policy, waiter *socket.Waiter) {
	if qp := c.waiters.qp.Load(); qp != nil {
		qp.Slot().Wait(policy, waiter)
	} else {
		<-waiter.Woken()
	}
}

// Glance implements trunk.Carrier.
func (c *Carrier) Glance(policy *poller.Policy, waiter *socket.Waiter) {
	if qp := c.waiters.qp.Load(); qp != nil {
		qp.Slot().Glance(policy, waiter)
	}
}
