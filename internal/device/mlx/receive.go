package mlx

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// PostRecv posts to a queue pair's own receive ring. It rings no doorbell: the
// adapter reads the record when a message comes.
func (w *WorkQueue) PostRecv(requests []driver.RecvRequest, record *Record) (int, error) {
	count, refusal := AdmitReceives(requests, w.Room())
	for i := range count {
		WriteScatter(w.Slot(w.Head), requests[i].Segments)
		w.Push(requests[i].ID)
	}
	if count > 0 {
		record[ReceivesPosted].Publish(w.Head & 0xffff)
	}
	return count, refusal
}

// AdmitReceives says how many requests can be posted, and why not the next.
func AdmitReceives(requests []driver.RecvRequest, room int) (int, error) {
	for i := range requests {
		if i == room {
			return i, driver.ErrQueueFull
		}
		if !Countable(requests[i].Segments) {
			return i, ErrSegmentSize
		}
	}
	return len(requests), nil
}

// WriteScatter fills a list, or else marks its end. It leaves out empty segments,
// whose count would give the sender 2 GiB.
func WriteScatter(list []byte, segments []driver.Segment) {
	for _, segment := range segments {
		if segment.Length > 0 {
			uverbs.View[DataSegment](list).Set(segment)
			list = list[Unit:]
		}
	}
	if len(list) > 0 {
		*uverbs.View[DataSegment](list) = DataSegment{Key: Big32(EndKey)}
	}
}
