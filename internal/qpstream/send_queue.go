package qpstream

import "github.com/rdmaconn/rdmaconn/verbs"

// batchSize is the most requests that go with one post.
const batchSize = 8

// A mark is how far the stream had come with some request.
type mark struct {
	position position
	ended    bool // the request is, or follows, a shutdown or a goodbye
}

// A sendQueue batches a stream's send requests, decides which are signalled,
// and learns from those what the peer has acknowledged.
type sendQueue struct {
	serial serial
	depth  ordinal

	// The latest request of each kind: completed ≤ signalled ≤ queued.
	completed, signalled, queued ordinal
	// marks is indexed by ordinal. Its length divides the ordinals' range.
	marks     []mark
	confirmed mark

	batch    [batchSize]verbs.SendRequest
	segments [batchSize]verbs.Segment
	batched  int
}

func newSendQueue(owner serial, depth int) sendQueue {
	return sendQueue{serial: owner, depth: ordinal(depth), marks: make([]mark, powerOfTwo(depth+1))}
}

func (q *sendQueue) mark(o ordinal) *mark { return &q.marks[int(o)&(len(q.marks)-1)] }

func (q *sendQueue) hasRoom() bool       { return q.queued-q.completed < q.depth }
func (q *sendQueue) idle() bool          { return q.queued == q.completed }
func (q *sendQueue) signalPending() bool { return q.signalled != q.completed }

func (q *sendQueue) outstanding(o ordinal) bool { return q.queued-o < q.queued-q.completed }

// signalledUpTo is what will be confirmed without any further request.
func (q *sendQueue) signalledUpTo() position { return q.mark(q.signalled).position }

// add puts a request in a batch that is not full. A segment is its payload
// unless the length is zero.
//
// Enough requests are signalled that a full queue always has a completion to wait for.
func (q *sendQueue) add(request verbs.SendRequest, segment verbs.Segment, reached mark) {
	q.queued++
	*q.mark(q.queued) = reached
	if q.queued-q.signalled >= signalEvery {
		request.Flags |= verbs.Signaled
	}
	if request.Flags&verbs.Signaled != 0 {
		q.signalled = q.queued
	}
	if segment.Length > 0 {
		q.segments[q.batched] = segment
		request.Segments = q.segments[q.batched : q.batched+1]
	}
	request.ID = sendID(q.serial, q.queued)
	q.batch[q.batched] = request
	q.batched++
}

func (q *sendQueue) post(pair Pair) error {
	batch := q.batch[:q.batched]
	_, err := pair.PostSend(batch)
	clear(batch) // lets go of the caller's buffer
	q.batched = 0
	return err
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
