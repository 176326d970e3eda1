package qlnxr

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// Entries and completions do not match one to one. A send's entry, and a
// receive's flush, hold a running count and end every request up to it. Such an
// entry stays current until the caller has had room for all its completions.
//
// So each function here gets room for at least one completion, and says how many
// it made and whether the entry is spent. An entry that makes no sense is spent,
// so that it cannot block those of other queue pairs.

func (c *cq) Poll(completions []driver.Completion) (count int, err error) {
	before := c.consumed
	for count < len(completions) && err == nil {
		e := c.next.entry()
		if e == nil {
			break
		}
		var made int
		var spent bool
		if q := c.lastQP; e.kind() == typeSend && q != nil && q.handle == e.handle() && q.sendCQ == c {
			made, spent, err = q.completeSends(e, completions[count:]) // what complete would find
		} else {
			made, spent, err = c.complete(e, completions[count:])
		}
		count += made
		if spent {
			c.next.advance()
			c.consumed++
		}
	}
	if c.consumed != before {
		c.doorbell.ringCQ(c.consumed, c.armed)
	}
	return count, err
}

func (c *cq) complete(e *cqe, out []driver.Completion) (made int, spent bool, err error) {
	if e.kind() == typeXRC && e.handle() != discarded {
		return completeShared(e, c.xrcSRQs.Find(e.xrcSRQ()), e.xrcQP(), out)
	}
	q := c.lastQP
	if q == nil || q.handle != e.handle() {
		if q = c.qps.Find(e.handle()); q == nil {
			return 0, true, c.checkStray(e.handle())
		}
		c.lastQP = q
	}
	switch {
	case e.kind() == typeSend && c == q.sendCQ:
		return q.completeSends(e, out)
	case e.kind() == typeSend || c != q.recvCQ: // the other CQ's poll owns that queue
		return 0, true, fmt.Errorf("%w: it is in the wrong CQ of queue pair %d", driver.ErrBadCompletion, q.number)
	case e.kind() == typeSRQ:
		return completeShared(e, q.srq, q.number, out)
	}
	return q.completeRecvs(e, out)
}

// checkStray lets pass the entries of queue pairs that have been reset or
// destroyed. The firmware may still be flushing when the kernel's command returns.
func (c *cq) checkStray(handle qpHandle) error {
	if handle == discarded || handle != 0 && uint64(handle) <= c.device.lastHandle.Load() {
		return nil
	}
	return fmt.Errorf("%w: no queue pair has the handle %#x", driver.ErrBadCompletion, uint64(handle))
}

// completeSends ends the sends up to the entry's count. A flush applies to them
// all, and any other failure to the last alone.
func (q *qp) completeSends(e *cqe, out []driver.Completion) (made int, spent bool, err error) {
	last, known := e.outcome(sendStatuses)
	earlier := driver.Success
	if last == driver.Flushed {
		earlier = driver.Flushed
	}
	next, end, ok := q.send.reach(e.sendCount())
	if !ok || next == end && last != earlier { // or a failure with no request to blame
		return 0, true, q.send.errBeyond("send", q.number, e.sendCount())
	}
	for ; next != end && made < len(out); next++ {
		request, status := q.send.request(next), earlier
		if next+1 == end {
			status = last
		}
		if status == driver.Success && !request.signaled {
			continue
		}
		c := &out[made]
		*c = driver.Completion{}
		c.ID, c.QP, c.Status, c.Kind, c.Length = request.id, q.number, status, driver.Kind(request.kind), request.length
		if status != driver.Success {
			c.VendorError = uint32(e.status())
		}
		made++
	}
	q.send.retired.publish(next)
	if next == end && !known {
		err = errStatus(e, q.number)
	}
	return made, next == end, err
}

// completeRecvs ends the oldest receive or, in a flush, all up to the count.
func (q *qp) completeRecvs(e *cqe, out []driver.Completion) (made int, spent bool, err error) {
	status, known := e.outcome(recvStatuses)
	count := uint16(q.recv.retired.load()) + 1
	if status == driver.Flushed {
		count = e.recvCount()
	}
	next, end, ok := q.recv.reach(count)
	if !ok {
		return 0, true, q.recv.errBeyond("receive", q.number, count)
	}
	for ; next != end && made < len(out); next++ {
		e.describeRecv(&out[made], q.recv.request(next).id, q.number, status)
		made++
	}
	q.recv.retired.publish(next)
	if !known {
		err = errStatus(e, q.number)
	}
	return made, next == end, err
}

// completeShared ends one receive of s, which is nil if the entry names none.
func completeShared(e *cqe, s *srq, qp driver.QPNumber, out []driver.Completion) (made int, spent bool, err error) {
	if s == nil || !s.retire() {
		return 0, true, fmt.Errorf("%w: queue pair %d has no shared receive waiting", driver.ErrBadCompletion, qp)
	}
	status, known := e.outcome(recvStatuses)
	e.describeRecv(&out[0], e.sharedID(), qp, status)
	if !known {
		err = errStatus(e, qp)
	}
	return 1, true, err
}

func errStatus(e *cqe, qp driver.QPNumber) error {
	return fmt.Errorf("%w: queue pair %d has the unknown status %d", driver.ErrBadCompletion, qp, e.status())
}
