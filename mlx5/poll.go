package mlx5

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// Poll trusts no field of an entry. It stops at one that makes no sense, which it
// consumes with no change to any work queue.
func (c *cq) Poll(completions []driver.Completion) (int, error) {
	for count := range completions {
		entry := c.ring.entry(c.consumed)
		if !entry.loadKind().writtenOn(c.ring.OddLap(c.consumed)) {
			return count, nil
		}
		// Or we could read the rest of the entry, or the message, from before that.
		mmio.FromDevice()
		if usual := &c.usual; entry.QP == usual.qp && entry.Name == usual.name && entry.Kind <= cqeOddLap && usual.sends != nil {
			if id, outstanding := usual.sends.retire(entry.Index.Value()); outstanding {
				completions[count] = driver.Completion{}
				completions[count].ID, completions[count].QP = id, entry.qp()
				c.consume(c.consumed + 1)
				continue
			}
		}
		err := c.complete(entry, &completions[count])
		if c.consume(c.consumed + 1); err != nil {
			return count, err
		}
	}
	return len(completions), nil
}

// A usualEntry is the last plain send that passed all checks. The next one that has
// the same two words needs only its index checked.
type usualEntry struct {
	qp, name mlx.BE32
	sends    *sendQueue // or nil
}

// What can be wrong with an entry.
const (
	unknownQueue   = "its queue does not complete here"
	wrongUserIndex = "the user index is not its queue pair's"
	unknownOpcode  = "the opcode is unknown"
	unknownFormat  = "it is in a format that was not asked for"
	unknownRequest = "no such request is outstanding"
)

func (c *cq) complete(entry *cqe, completion *driver.Completion) error {
	*completion = driver.Completion{QP: entry.qp()}
	q, opcode := c.find(completion.QP), entry.Kind.opcode()
	switch {
	case q == nil:
		return badCQE(entry, unknownQueue)
	case q.userIndex != entry.Name.Value()&mask24 && q.userIndex != noUserIndex:
		return badCQE(entry, wrongUserIndex)
	case opcode == opSendFailed || opcode == opReceiveFailed:
		entry.decodeFailure(completion)
	case entry.Kind&cqeFormat != 0:
		return badCQE(entry, unknownFormat)
	case opcode == opSent && entry.sendOpcode().Describe(completion, entry.ByteCount):
	case opcode.isReceive():
		entry.decodeReceive(completion)
	default:
		return badCQE(entry, unknownOpcode)
	}
	if c.timestamps && completion.Status == driver.Success {
		completion.Timestamp = entry.Timestamp.Value()
	}

	var outstanding bool
	switch {
	case opcode.isSend() && q.sendCQ == c:
		completion.ID, outstanding = q.send.retire(entry.Index.Value())
		if entry.sendOpcode() == mlx.OpSend && !c.timestamps {
			c.usual = usualEntry{entry.QP, entry.Name, &q.send}
		}
	case opcode.isSend() || q.recvCQ != c:
		return badCQE(entry, unknownQueue)
	case q.srq != nil:
		completion.ID, outstanding = q.srq.Retire(entry.Index.Value())
	default:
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
	return fmt.Errorf("mlx5: %w: QP %#x, index %d, opcodes %d and %#x: %s",
		driver.ErrBadCompletion, entry.qp(), entry.Index.Value(), entry.Kind.opcode(), entry.sendOpcode(), why)
}
