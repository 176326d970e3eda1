package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mmio"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

type cqRing struct{ ring }

// entry is the second half of a 64-byte slot. Larger slots only pad a 32-byte
// entry to the processor's cache line.
func (r *cqRing) entry(index uint32) *cqe {
	slot := r.slot(index)
	if len(slot) == 2*cqeSize {
		slot = slot[cqeSize:]
	}
	return uverbs.View[cqe](slot)
}

// written returns an entry, or nil if the adapter has not got to it on this lap.
func (r *cqRing) written(index uint32) *cqe {
	entry := r.entry(index)
	if entry.loadKind().oddLap() != r.oddLap(index) {
		return nil
	}
	// Without this we could read the rest, or the message, from before the owner bit.
	mmio.FromDevice()
	return entry
}

// Poll stops at an entry that makes no sense, and consumes it.
func (c *cq) Poll(completions []driver.Completion) (count int, err error) {
	next := c.consumed
	for count < len(completions) {
		entry := c.ring.written(next)
		if entry == nil {
			break
		}
		next++
		if err = c.complete(entry, &completions[count]); err != nil {
			break
		}
		count++
	}
	if next != c.consumed {
		c.consume(next)
	}
	return count, err
}

// complete decodes an entry and retires its request. It trusts no field: after an
// error no work queue has changed.
func (c *cq) complete(entry *cqe, completion *driver.Completion) error {
	var (
		q      *qp
		shared *srq
		link   link
		kind   = entry.Kind
	)
	if entry.isXRCReceive() {
		if shared = c.xrcSRQs[entry.xrcSRQ()]; shared == nil {
			return badCQE(entry, "its XRC SRQ does not complete here")
		}
	} else {
		if q = c.find(entry.qp()); q == nil || kind.isSend() && q.sendCQ != c || !kind.isSend() && q.recvCQ != c {
			return badCQE(entry, "its queue does not complete here")
		}
		shared, link = q.srq, q.link
	}

	*completion = driver.Completion{QP: entry.qp()}
	known := true
	switch {
	case kind.opcode() == opFailed:
		entry.decodeFailure(completion)
	case kind.isSend():
		known = entry.decodeSend(completion)
	default:
		known = entry.decodeReceive(completion, link)
	}
	if !known {
		return badCQE(entry, "the opcode is unknown")
	}
	if c.timestamps {
		// The timestamp has taken the place of the other two.
		completion.Timestamp, completion.SourceLID, completion.ServiceLevel = entry.timestamp(), 0, 0
	}

	var outstanding bool
	switch index := entry.Index.value(); {
	case kind.isSend():
		// The unsignalled sends before this one have no entries of their own.
		completion.ID, outstanding = q.send.retire(uint32(index - uint16(q.send.tail)))
	case shared != nil:
		completion.ID, outstanding = shared.retire(index)
	default:
		completion.ID, outstanding = q.recv.retire(0)
	}
	if !outstanding {
		return badCQE(entry, "no such request is outstanding")
	}
	return nil
}

func (c *cq) find(number driver.QPNumber) *qp {
	if c.recent == nil || c.recent.number != number {
		c.recent = c.qps[number]
	}
	return c.recent
}

func badCQE(entry *cqe, why string) error {
	queue := "receive"
	if entry.Kind.isSend() {
		queue = "send"
	}
	return fmt.Errorf("mlx4: %w: QP %#x, %s %d, opcode %#x: %s",
		driver.ErrBadCompletion, entry.qp(), queue, entry.Index.value(), entry.Kind.opcode(), why)
}
