package qlnxr

import (
	"fmt"
	"math/bits"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// A pending is what a request's completion will need, and no CQE tells.
type pending struct {
	id       driver.RequestID
	length   uint32
	kind     uint8 // a driver.Kind
	signaled bool
}

// A workQueue is a send or a receive queue. A post and a poll may run at once:
// the post owns the chain, the doorbell and posted, and the poll owns retired.
// Both count requests, and the firmware sees their low 16 bits.
type workQueue struct {
	chain
	doorbell doorbell
	depth    uint32
	requests []pending // a power of two, so that a count can wrap

	// Storing posted hands the poll the requests below it, so that comes before
	// the doorbell. Storing retired gives the post their places back.
	posted, retired counter
}

// A counter has one writer, whose earlier accesses come before each new value.
// That needs no exchange, which is what an atomic store costs on amd64.
type counter uint32

func (c *counter) load() uint32         { return mmio.Load32((*uint32)(c)) }
func (c *counter) publish(value uint32) { mmio.Publish32((*uint32)(c), value) }

func (w *workQueue) init(res *resources, depth, elementsEach uint32) error {
	w.depth, w.requests = depth, make([]pending, 1<<bits.Len32(depth-1))
	return w.alloc(res, int(depth*elementsEach))
}

func (w *workQueue) request(count uint32) *pending {
	return &w.requests[count&uint32(len(w.requests)-1)]
}

// reach turns a CQE's 16-bit count into the oldest request that has not been
// retired and the end of those that the CQE covers.
func (w *workQueue) reach(count uint16) (first, end uint32, ok bool) {
	first = w.retired.load()
	covered := uint32(count - uint16(first))
	return first, first + covered, covered <= w.posted.load()-first
}

func (w *workQueue) errBeyond(queue string, qp driver.QPNumber, count uint16) error {
	return fmt.Errorf("%w: it ends at %s %d of queue pair %d, which has posted %d and retired %d",
		driver.ErrBadCompletion, queue, count, qp, uint16(w.posted.load()), uint16(w.retired.load()))
}

// reset starts the queue over. The doorbell's copy goes too, or a recovery would
// have the adapter carry out the old descriptors again.
func (w *workQueue) reset() {
	w.next = 0
	w.posted.publish(0)
	w.retired.publish(0)
	if w.memory != nil {
		mmio.Publish64(w.doorbell.recovery, 0)
	}
}

func errSegments(segments []driver.Segment) error {
	return fmt.Errorf("%w: %d segments; a descriptor holds %d", driver.ErrInvalid, len(segments), maxSegments)
}
