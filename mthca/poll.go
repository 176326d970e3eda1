package mthca

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// Poll trusts no field of an entry. It stops at one that makes no sense, which it
// consumes with no change to any work queue.
func (c *cq) Poll(completions []driver.Completion) (count int, err error) {
	since := c.consumed
	for count < len(completions) {
		entry := c.ring.at(c.consumed)
		if !entry.written() {
			break
		}
		mmio.FromDevice()
		completion := &completions[count]
		if q := c.recent; entry.isPlainSend() && q != nil && q.number == entry.qp() && q.sendCQ == c {
			// The usual entry has nothing to decode.
			if id, outstanding := q.send.retire(q.send.slotAt(entry.WQE.Value())); outstanding {
				*completion = driver.Completion{ID: id, QP: q.number, Kind: driver.Sent}
				c.consumeOne()
				count++
				continue
			}
		}
		var from *workQueue
		if from, err = c.complete(entry, completion); err != nil {
			c.consumeOne()
			break
		}
		count++
		if !entry.failed() || c.device.memFree || from == nil || !entry.passOn(from) {
			c.consumeOne()
		}
	}
	c.report(since)
	return count, err
}

// complete retires an entry's request. It returns the queue, unless that is an SRQ.
func (c *cq) complete(entry *cqe, completion *driver.Completion) (from *workQueue, _ error) {
	q, isSend := c.find(entry.qp()), entry.isSend()
	if q == nil || isSend && q.sendCQ != c || !isSend && q.recvCQ != c {
		return nil, badCQE(entry, "its queue does not complete here")
	}
	if !entry.decode(completion) {
		return nil, badCQE(entry, "the opcode is unknown")
	}
	var outstanding bool
	switch offset := entry.WQE.Value(); {
	case isSend:
		from = &q.send
		completion.ID, outstanding = from.retire(from.slotAt(offset))
	case q.srq != nil:
		completion.ID, outstanding = q.srq.retire(offset)
	default:
		from = &q.recv
		slot := from.slotAt(offset)
		if int32(offset)>>from.shift == -1 {
			slot = from.slots - 1 // some firmware names the last slot as the one before the first
		}
		if slot == from.oldest { // no receive is unsignalled
			completion.ID, outstanding = from.retire(slot)
		}
	}
	if !outstanding {
		return nil, badCQE(entry, "no such request is outstanding")
	}
	return from, nil
}

// passOn turns a Tavor's entry for a failure, whose request has been retired, into
// the flush of the next one, if it stands for that too. The adapter writes one entry
// for the rest of a batch and so many further counted requests, each with the rest
// of its batch. What was posted after that gets an entry of its own.
func (e *cqe) passOn(from *workQueue) bool {
	if from.outstanding() == 0 {
		return false
	}
	next, detail := from.requests[from.oldest], e.Detail.Value()
	if next.size&awaitDoorbell != 0 {
		if uint16(detail) == 0 {
			return false
		}
		detail--
	}
	e.Detail = mlx.Big32(syndromeFlushed<<24 | detail&(1<<24-1))
	e.WQE = mlx.Big32(from.offset(from.oldest) | uint32(next.size&unitsMask))
	return true
}

func (c *cq) find(number driver.QPNumber) *qp {
	if c.recent == nil || c.recent.number != number {
		c.recent = c.qps.Find(number)
	}
	return c.recent
}

func badCQE(entry *cqe, why string) error {
	queue := "receive"
	if entry.isSend() {
		queue = "send"
	}
	return fmt.Errorf("mthca: %w: QP %#x, %s at %#x, opcode %#x: %s",
		driver.ErrBadCompletion, entry.qp(), queue, entry.WQE.Value(), entry.opcode(), why)
}
