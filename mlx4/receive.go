package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

var errSegmentSize = fmt.Errorf("mlx4: %w: a segment must be smaller than 2 GiB", driver.ErrInvalid)

// countable says that no length would be mistaken for an inline header.
func countable(segments []driver.Segment) bool {
	for i := range segments {
		if segments[i].Length >= inlineBit {
			return false
		}
	}
	return true
}

// PostRecv rings no doorbell. The adapter reads the record when a message comes.
func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) {
	count, refusal := admitReceives(requests, q.recv.room())
	for i := range count {
		writeScatter(q.recv.slot(q.recv.head), requests[i].Segments)
		q.recv.push(requests[i].ID)
	}
	if count > 0 {
		q.memory.record.count.publish(q.recv.head & 0xffff)
	}
	return count, refusal
}

// admitReceives says how many requests can be posted, and why not the next.
func admitReceives(requests []driver.RecvRequest, room int) (int, error) {
	for i := range requests {
		if i == room {
			return i, driver.ErrQueueFull
		}
		if !countable(requests[i].Segments) {
			return i, errSegmentSize
		}
	}
	return len(requests), nil
}

// writeScatter fills a list, or else marks its end. It leaves out empty segments,
// whose count would give the sender 2 GiB.
func writeScatter(list []byte, segments []driver.Segment) {
	for _, segment := range segments {
		if segment.Length == 0 {
			continue
		}
		*uverbs.View[dataSegment](list) = dataSegment{
			ByteCount: big32(segment.Length), Key: big32(uint32(segment.Key)), Address: big64(segment.Address),
		}
		list = list[dataSize:]
	}
	if len(list) > 0 {
		*uverbs.View[dataSegment](list) = dataSegment{Key: big32(endKey)}
	}
}
