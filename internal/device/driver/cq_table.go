package driver

import "sync"

// A CQTable lists the QPs, or the XRC SRQs, that complete in one CQ, by the number
// that its entries give.
//
// Polls go on during the commands that make, reset and destroy a queue, which can
// take a card over a second. So the table learns of each just afterwards, and the
// kernel may by then have given a destroyed queue's number to the next.
type CQTable[Number comparable, Queue any] struct {
	polls  sync.Locker
	queues map[Number]*Queue
	clean  func(*Queue)
}

// NewCQTable returns an empty table. clean takes a queue's entries out of the CQ, or
// they would be taken for those of its next life, or of its number's next owner. It
// runs with polls kept away, when the adapter is done with the queue.
func NewCQTable[Number comparable, Queue any](request CQRequest, clean func(*Queue)) CQTable[Number, Queue] {
	t := CQTable[Number, Queue]{polls: request.Polls, queues: map[Number]*Queue{}, clean: clean}
	if t.polls == nil {
		t.polls = new(sync.Mutex)
	}
	return t
}

// Find is for a poll, which has the lock already. It may return nil.
func (t *CQTable[Number, Queue]) Find(number Number) *Queue { return t.queues[number] }

// Add follows the command that makes a queue.
func (t *CQTable[Number, Queue]) Add(number Number, queue *Queue) {
	t.polls.Lock()
	defer t.polls.Unlock()
	if former := t.queues[number]; former != nil && former != queue {
		t.clean(former)
	}
	t.queues[number] = queue
}

// Reset follows the command that resets a queue.
func (t *CQTable[Number, Queue]) Reset(queue *Queue) {
	t.polls.Lock()
	defer t.polls.Unlock()
	t.clean(queue)
}

// Remove follows the command that destroys a queue.
func (t *CQTable[Number, Queue]) Remove(number Number, queue *Queue) {
	t.polls.Lock()
	defer t.polls.Unlock()
	if t.queues[number] == queue {
		t.clean(queue)
		delete(t.queues, number)
	}
}
