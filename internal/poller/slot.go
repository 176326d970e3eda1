package poller

import "github.com/rdmaconn/rdmaconn/verbs"

// A Handler is what owns a QP. It is called with its queue's lock held, and so must not
// poll, or call any method of its Slot but Subscribe and Unsubscribe.
type Handler interface {
	// Complete takes in a run of its completions, in order.
	Complete([]verbs.Completion)
	// Fail says that the CQ is dead, and that completions may have been lost.
	Fail(cause error)
}

// A Slot is one QP's share of a CQ.
type Slot struct {
	pool      *Pool
	queue     *queue
	id        slotID
	entries   int
	expecting bool
	napper    Napper // may be nil
	interrupt func()
}

// A slotID is the upper half of a request's ID. Completions are routed by that alone,
// since a failed one says little else and QP numbers are reused.
type slotID uint32

func slotOf(id verbs.RequestID) slotID { return slotID(id >> 32) }

// CQ returns the queue on which the QP must complete.
func (s *Slot) CQ() CQ { return s.queue.cq }

// BaseID is what the ID of each request must have. Its lower 32 bits are the owner's.
func (s *Slot) BaseID() verbs.RequestID { return verbs.RequestID(s.id) << 32 }

// Attach says where completions go from now on.
func (s *Slot) Attach(handler Handler) { s.queue.setHandler(s.id, handler) }

// Detach has later completions dropped. No call of the handler outlasts it.
func (s *Slot) Detach() { s.queue.setHandler(s.id, nil) }

// Free gives the slot up, after its QP has been closed.
func (s *Slot) Free() {
	s.queue.drain() // the QP's last flushes must not take up the next one's entries
	if s.expecting {
		s.queue.expecting.Add(-1)
	}
	s.pool.free(s)
}

// ExpectUnasked says that the peer can bring work which no caller waits for, such as a new
// stream. It comes before the QP is connected.
func (s *Slot) ExpectUnasked() {
	s.expecting = true
	s.queue.expecting.Add(1)
}

// Software reports whether the device is the kernel's own threads.
func (s *Slot) Software() bool { return s.queue.software }

// SetNapper lets the slot's callers nap. It comes before any Wait.
func (s *Slot) SetNapper(n Napper) { s.napper, s.interrupt = n, n.Interrupt }

// Drain handles at least the completions that are there when it is called.
func (s *Slot) Drain() { s.queue.drain() }

// TryPoll handles one batch, unless somebody else is doing that.
func (s *Slot) TryPoll() { s.queue.tryPoll() }

// Subscribe has completions handled as they come, though nobody polls, until Unsubscribe.
func (s *Slot) Subscribe() { s.queue.subscribe() }

// Unsubscribe undoes one Subscribe.
func (s *Slot) Unsubscribe() { s.queue.unsubscribe() }
