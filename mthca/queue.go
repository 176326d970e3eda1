package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// A workQueue is a ring of requests that complete in order.
//
// Posting owns posted, free and latest; polling owns retired and oldest. They run
// at once, so each publishes its count after it has dealt with requests, and loads
// the other's.
type workQueue struct {
	ring
	requests []request // by slot

	posted, retired uint32
	// These are slots: the next to be posted to, the last that was, and the first
	// that is outstanding.
	free, latest, oldest uint32
}

// A request is our own account of a WQE, which no store to the ring can spoil.
type request struct {
	id driver.RequestID
	// size is as in the link to it: its units, and awaitDoorbell.
	size uint8
}

func newWorkQueue(r ring, memory []byte) workQueue {
	r.memory = memory
	w := workQueue{ring: r, requests: make([]request, r.slots)}
	w.startOver()
	return w
}

func (w *workQueue) startOver() {
	w.posted, w.retired, w.free, w.latest, w.oldest = 0, 0, 0, w.slots-1, 0
}

// vacancies is how many more requests can be posted.
func (w *workQueue) vacancies() int { return int(w.slots - (w.posted - mmio.Load32(&w.retired))) }

// push makes the request in the free slot outstanding. It must come before the
// adapter can see the request, or its completion could look like a forgery.
func (w *workQueue) push(r request) {
	w.requests[w.free] = r
	w.latest, w.free = w.free, w.after(w.free)
	mmio.Publish32(&w.posted, w.posted+1)
}

func (w *workQueue) outstanding() uint32 { return mmio.Load32(&w.posted) - w.retired }

// retire ends the request in a slot, and with it the unsignalled ones before it.
func (w *workQueue) retire(slot uint32) (id driver.RequestID, outstanding bool) {
	skipped := slot - w.oldest
	if slot < w.oldest {
		skipped += w.slots
	}
	if slot >= w.slots || skipped >= w.outstanding() {
		return 0, false
	}
	id, w.oldest = w.requests[slot].id, w.after(slot)
	mmio.Publish32(&w.retired, w.retired+skipped+1)
	return id, true
}
