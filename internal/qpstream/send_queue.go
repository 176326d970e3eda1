package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// batchSize is the most requests that go with one post.
const batchSize = 8

// An ordinal counts a stream's send requests, and wraps.
type ordinal uint16

// A sendQueue batches a stream's send requests, decides which are signalled, and learns
// from those what the peer has acknowledged. It is a part of the sendHalf.
type sendQueue struct {
	qp     sendPoster
	baseID verbs.RequestID
	depth  ordinal

	// The latest request of each kind: completed ≤ signalled ≤ queued.
	completed, signalled, queued ordinal
	// marks says how far the stream had come with each request. It is indexed by ordinal,
	// and its length divides their range.
	marks     []socket.Mark
	confirmed socket.Mark

	// signalNext is the watchdog's wish, and watched the request that last met it.
	signalNext bool
	watched    ordinal

	batch    [batchSize]verbs.SendRequest
	segments [batchSize]verbs.Segment
	batched  int

	doorbells uint64
	err       error // of a post, after which there is no more room
}

type sendPoster interface {
	PostSend([]verbs.SendRequest) (int, error)
}

func newSendQueue(qp sendPoster, baseID verbs.RequestID, depth int) sendQueue {
	return sendQueue{qp: qp, baseID: baseID, depth: ordinal(depth), marks: make([]socket.Mark, powerOfTwo(depth+1))}
}

func (q *sendQueue) mark(o ordinal) *socket.Mark { return &q.marks[int(o)&(len(q.marks)-1)] }

func (q *sendQueue) hasRoom() bool       { return q.queued-q.completed < q.depth && q.err == nil }
func (q *sendQueue) free() int           { return int(q.depth - (q.queued - q.completed)) }
func (q *sendQueue) idle() bool          { return q.queued == q.completed }
func (q *sendQueue) signalPending() bool { return q.signalled != q.completed }

// worthMerging reports whether small writes should wait for a completion. The watchdog's
// request is no sign that the writer has outrun the QP.
func (q *sendQueue) worthMerging() bool { return q.signalPending() && q.signalled != q.watched }

func (q *sendQueue) outstanding(o ordinal) bool { return q.queued-o < q.queued-q.completed }

// signalledUpTo is what will be confirmed without any further request.
func (q *sendQueue) signalledUpTo() position { return q.mark(q.signalled).Position }

func (q *sendQueue) hasConfirmed(goal socket.Mark) bool {
	return q.confirmed.Position >= goal.Position && (q.confirmed.Ended || !goal.Ended)
}

// add puts a request in the batch, and posts that if it is full. The payload counts
// unless its length is zero.
//
// Enough requests are signalled that a full queue always has a completion to wait for.
func (q *sendQueue) add(request verbs.SendRequest, payload verbs.Segment, reached socket.Mark) {
	q.queued++
	*q.mark(q.queued) = reached
	if q.queued-q.signalled >= signalEvery {
		request.Flags |= verbs.Signaled
	} else if q.signalNext && request.Flags&verbs.Signaled == 0 {
		request.Flags, q.watched = request.Flags|verbs.Signaled, q.queued
	}
	if request.Flags&verbs.Signaled != 0 {
		q.signalled, q.signalNext = q.queued, false
	}
	if payload.Length > 0 {
		q.segments[q.batched] = payload
		request.Segments = q.segments[q.batched : q.batched+1]
	}
	request.ID = q.baseID | verbs.RequestID(q.queued)
	q.batch[q.batched] = request
	if q.batched++; q.batched == batchSize {
		q.post()
	}
}

// flush rings the doorbell, if there is a batch.
func (q *sendQueue) flush() {
	if q.batched > 0 {
		q.post()
	}
}

func (q *sendQueue) post() {
	batch := q.batch[:q.batched]
	_, q.err = q.qp.PostSend(batch)
	clear(batch) // lets go of the caller's buffer
	q.batched = 0
	q.doorbells++
}

// complete retires a request and all before it. It reports false for one that
// is not outstanding.
func (q *sendQueue) complete(o ordinal) bool {
	if o == q.completed || o-q.completed > q.signalled-q.completed {
		return false
	}
	q.completed, q.confirmed = o, *q.mark(o)
	return true
}
