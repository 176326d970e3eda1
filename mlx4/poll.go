package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// Poll trusts no field of an entry. It stops at one that makes no sense, which it
// consumes with no change to any work queue.
func (c *cq) Poll(completions []driver.Completion) (count int, err error) {
	for count < len(completions) {
		entry := c.ring.entry(c.consumed)
		if !c.ring.written(entry, c.consumed) {
			break
		}
		mmio.FromDevice()
		c.consumed++
		completion := &completions[count]
		*completion = driver.Completion{QP: entry.qp()}
		switch q := c.recent; {
		case entry.Kind.isPlainSend() && q != nil && q.number == completion.QP && q.sendCQ == c:
			// The usual entry has nothing to decode, and is spared the call to completeSend.
			var outstanding bool
			if completion.ID, outstanding = q.send.Retire(q.send.before(entry)); !outstanding {
				err = badCQE(entry, unknownRequest)
			}
		case entry.Kind.isSend():
			err = c.completeSend(entry, completion)
		default:
			err = c.completeReceive(entry, completion)
		}
		if err != nil {
			break
		}
		if c.timestamps {
			// The timestamp has taken the place of the other two.
			completion.Timestamp, completion.SourceLID, completion.ServiceLevel = entry.timestamp(), 0, 0
		}
		count++
	}
	if count > 0 || err != nil {
		c.consume(c.consumed)
	}
	return count, err
}

// What can be wrong with an entry.
const (
	unknownQueue   = "its queue does not complete here"
	unknownSRQ     = "its XRC SRQ does not complete here"
	unknownOpcode  = "the opcode is unknown"
	unknownRequest = "no such request is outstanding"
)

func (c *cq) completeSend(entry *cqe, completion *driver.Completion) error {
	q := c.find(completion.QP)
	if q == nil || q.sendCQ != c {
		return badCQE(entry, unknownQueue)
	}
	if !entry.decodeSend(completion) && !entry.decodeFailure(completion) {
		return badCQE(entry, unknownOpcode)
	}
	var outstanding bool
	if completion.ID, outstanding = q.send.Retire(q.send.before(entry)); !outstanding {
		return badCQE(entry, unknownRequest)
	}
	return nil
}

func (c *cq) completeReceive(entry *cqe, completion *driver.Completion) error {
	var (
		q      *qp
		shared *srq
		link   link
	)
	if entry.isXRCReceive() {
		if shared = c.xrcSRQs.Find(entry.xrcSRQ()); shared == nil {
			return badCQE(entry, unknownSRQ)
		}
	} else {
		if q = c.find(completion.QP); q == nil || q.recvCQ != c {
			return badCQE(entry, unknownQueue)
		}
		shared, link = q.srq, q.link
	}
	if !entry.decodeReceive(completion, link) && !entry.decodeFailure(completion) {
		return badCQE(entry, unknownOpcode)
	}
	var outstanding bool
	if shared != nil {
		completion.ID, outstanding = shared.Retire(entry.Index.Value())
	} else {
		completion.ID, outstanding = q.recv.Retire(0)
	}
	if !outstanding {
		return badCQE(entry, unknownRequest)
	}
	return nil
}

func (c *cq) find(number driver.QPNumber) *qp {
	if c.recent == nil || c.recent.number != number {
		c.recent = c.qps.Find(number)
	}
	return c.recent
}

func badCQE(entry *cqe, why string) error {
	queue := "receive"
	if entry.Kind.isSend() {
		queue = "send"
	}
	return fmt.Errorf("mlx4: %w: QP %#x, %s %d, opcode %#x: %s",
		driver.ErrBadCompletion, entry.qp(), queue, entry.Index.Value(), entry.Kind.opcode(), why)
}
