package qlnxr

// Polls go on during the commands that make, reset and destroy a queue. So a CQ
// learns of each just afterwards, and the firmware may by then have given a
// destroyed SRQ's ID to the next.

func (c *cq) add(q *qp) {
	defer c.polls.Hold()()
	c.qps[q.handle] = q
}

// discard marks a queue pair's entries to be skipped, since the requests that
// they count are gone. Its SRQ gets its room back.
func (c *cq) discard(q *qp) {
	defer c.polls.Hold()()
	for e := range c.waiting() {
		if e.kind() == typeXRC || e.handle() != q.handle {
			continue
		}
		if e.kind() == typeSRQ && q.srq != nil {
			q.srq.retire()
		}
		e.discard()
	}
}

func (c *cq) forget(q *qp) {
	defer c.polls.Hold()()
	delete(c.qps, q.handle)
	c.lastQP = nil
}

func (c *cq) addXRC(s *srq) {
	defer c.polls.Hold()()
	if former := c.xrcSRQs[s.id]; former != nil {
		c.discardXRC(former)
	}
	c.xrcSRQs[s.id] = s
}

func (c *cq) forgetXRC(s *srq) {
	defer c.polls.Hold()()
	if c.xrcSRQs[s.id] == s {
		c.discardXRC(s)
		delete(c.xrcSRQs, s.id)
	}
}

func (c *cq) discardXRC(s *srq) {
	for e := range c.waiting() {
		if e.kind() == typeXRC && e.xrcSRQ() == s.id {
			e.discard()
		}
	}
}
