package qpstream

import "github.com/rdmaconn/rdmaconn/verbs"

// A receiveQueue keeps a QP's receives posted. It is a part of the receiveHalf.
type receiveQueue struct {
	qp     receivePoster
	id     verbs.RequestID
	region Memory
	start  int    // of the buffers, in the region
	bytes  []byte // the buffers
	depth  int

	// Receives complete in order, so the buffers are a ring: the spent ones, which are
	// to be posted again, come just before head.
	head, spent int

	batch    [batchSize]verbs.RecvRequest
	segments [batchSize]verbs.Segment
}

type receivePoster interface {
	PostRecv([]verbs.RecvRequest) (int, error)
}

// newReceiveQueue returns one whose receives are yet to be posted.
func newReceiveQueue(qp receivePoster, baseID verbs.RequestID, memory *baseMemory) receiveQueue {
	return receiveQueue{
		qp: qp, id: baseID | receiveBit, region: memory.private, start: memory.receivesAt(),
		bytes: memory.private.Bytes()[memory.receivesAt():memory.scratchAt()], depth: memory.receiveDepth, spent: memory.receiveDepth,
	}
}

// next returns the buffer of the receive that has just completed.
func (q *receiveQueue) next() []byte {
	buffer := q.bytes[q.head*receiveSize:][:receiveSize]
	if q.head++; q.head == q.depth {
		q.head = 0
	}
	q.spent++
	return buffer
}

func (q *receiveQueue) repost() error {
	for q.spent > 0 {
		batch := q.batch[:min(q.spent, batchSize)]
		for i := range batch {
			index := q.head - q.spent + i
			if index < 0 {
				index += q.depth
			}
			q.segments[i] = q.region.Segment(q.start+index*receiveSize, receiveSize)
			batch[i] = verbs.RecvRequest{ID: q.id, Segments: q.segments[i : i+1]}
		}
		if _, err := q.qp.PostRecv(batch); err != nil {
			return err
		}
		q.spent -= len(batch)
	}
	return nil
}
