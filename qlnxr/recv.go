package qlnxr

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// recvFlagPosted, in an iWARP queue's second register, has the firmware look at
// the first.
const recvFlagPosted = 1 << 1

// noSegments stands for an empty list, which the firmware does not take.
var noSegments = []driver.Segment{{}}

func (q *qp) PostRecv(requests []driver.RecvRequest) (count int, err error) {
	recv := &q.recv
	posted, retired := recv.posted.load(), recv.retired.load()
	for ; count < len(requests); count++ {
		request := &requests[count]
		if err = admitRecv(request.Segments); err != nil {
			break
		}
		if posted-retired == recv.depth {
			err = driver.ErrQueueFull
			break
		}
		recv.request(posted).id = request.ID
		recv.writeRecv(request.Segments)
		posted++
	}
	if count > 0 {
		recv.posted.publish(posted)
		recv.doorbell.ringWork(posted)
		if q.device.iwarp {
			q.recvFlags.store16(recvFlagPosted)
		}
	}
	return count, err
}

func admitRecv(segments []driver.Segment) error {
	if len(segments) > maxSegments {
		return errSegments(segments)
	}
	for _, segment := range segments {
		if segment.Key > maxRecvKey { // it would spill into the count
			return fmt.Errorf("%w: %#x is not one of this adapter's keys", driver.ErrInvalid, segment.Key)
		}
	}
	return nil
}

// writeRecv adds a receive descriptor, which is only its segments.
func (c *chain) writeRecv(segments []driver.Segment) {
	if len(segments) == 0 {
		segments = noSegments
	}
	c.putScatter(segments[0], len(segments))
	for _, segment := range segments[1:] {
		c.putScatter(segment, 0)
	}
}
