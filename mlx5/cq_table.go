package mlx5

// Polls go on during the commands that make, reset and destroy a queue pair. So a
// CQ learns of each just afterwards, and the kernel may by then have given a
// destroyed one's number to the next.

func (c *cq) add(q *qp) {
	defer c.polls.Hold()()
	if former := c.qps[q.number]; former != nil && former != q {
		c.dropCompletions(former)
	}
	c.qps[q.number] = q
}

func (c *cq) reset(q *qp) {
	defer c.polls.Hold()()
	c.dropCompletions(q)
}

func (c *cq) forget(q *qp) {
	defer c.polls.Hold()()
	if c.qps[q.number] == q {
		c.dropCompletions(q)
		delete(c.qps, q.number)
	}
}

// dropCompletions needs the adapter to be done with the queue pair. Entries that
// stayed would be taken for those of its next life, or of its number's next owner.
func (c *cq) dropCompletions(q *qp) {
	c.clean(func(entry *cqe) bool {
		if entry.qp() != q.number {
			return false
		}
		if q.srq != nil && entry.Kind.opcode().isReceive() {
			q.srq.Retire(entry.Index.Value())
		}
		return true
	})
	c.recent, c.usual = nil, usualEntry{}
}
