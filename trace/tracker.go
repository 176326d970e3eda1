package trace

import (
	"cmp"
	"net/netip"
	"time"
)

// A tracker joins records into connections, and so into events.
type tracker struct {
	// clock converts the kernel's timestamps.
	clock func(monotonic uint64) time.Time

	open map[uint64]*end // by record.ID
	byQP map[qpName]*end
	// closed holds the latest ends, because the kernel has its last word with the
	// peer after it has announced the end of an id.
	closed     [64]*end
	nextClosed int

	numbered  int
	lost      uint64
	rejecting map[uint32]bool // by record.Thread
}

type qpName struct {
	device string
	number uint32
}

// An end is one rdma_cm id.
type end struct {
	id            uint64 // 0 for one that is older than the trace, until a record names it
	number        int
	qp            qpName
	local, remote netip.AddrPort
	// The kernel forgets the owner before its last word.
	pid     int
	process string

	first, last uint64
	lastStep    Step
	lastCode    int
}

// newTracker takes the connections that exist already. A QP's error has no
// addresses, and gets them from its connection.
func newTracker(clock func(uint64) time.Time, existing []*end) *tracker {
	t := &tracker{clock: clock, open: map[uint64]*end{}, byQP: map[qpName]*end{}, rejecting: map[uint32]bool{}}
	for _, c := range existing {
		t.byQP[c.qp] = c
	}
	return t
}

// loss returns an event if the total of lost ones has grown. The record, if any,
// is the first after the gap.
func (t *tracker) loss(r *record, total uint64) (Event, bool) {
	if total <= t.lost {
		return Event{}, false
	}
	e := Event{Time: time.Now(), Step: Lost, Lost: total - t.lost}
	if r != nil {
		e.Time = t.clock(r.Time)
	}
	t.lost = total
	clear(t.rejecting)
	return e, true
}

func (t *tracker) follow(r *record) (e Event, ok bool) {
	if !probes[r.Probe].meaning(t, r, &e) || r.Internal != 0 {
		return Event{}, false
	}
	e.Time, e.Device, e.QP, e.PID = t.clock(r.Time), cString(r.Device[:]), r.QP, int(r.PID)
	e.Process = cmp.Or(cString(r.KernelOwner[:]), cString(r.Process[:]))

	qp := qpName{e.Device, e.QP}
	c := t.byQP[qp]
	if r.ID != 0 {
		c = t.endOf(r.ID, e.Step, qp)
		c.local, c.remote = r.Local.addrPort(), r.Remote.addrPort()
	}
	if c == nil {
		return e, true
	}
	if c.lastStep == e.Step && c.lastCode == e.Code {
		return Event{}, false // two probes saw it, or the owner said it twice
	}
	if c.number == 0 {
		t.numbered++
		c.number, c.first, c.last = t.numbered, r.Time, r.Time
	}
	if e.Process != "" {
		c.pid, c.process = e.PID, e.Process
	}
	e.PID, e.Process = c.pid, c.process
	now := max(r.Time, c.last) // processors may stamp their records out of turn
	e.Connection, e.Local, e.Remote = c.number, c.local, c.remote
	e.Elapsed, e.Delta = time.Duration(now-c.first), time.Duration(now-c.last)
	c.last, c.lastStep, c.lastCode = now, e.Step, e.Code
	if e.Step == Closed {
		t.retire(c)
	}
	return e, true
}

func (t *tracker) endOf(id uint64, step Step, qp qpName) *end {
	c := t.open[id]
	switch {
	case c != nil && (step == Resolving || step == Listening || step == RequestReceived):
		t.retire(c) // its closing was lost, and the kernel has reused the address
		c = nil
	case c == nil && (step == RejectionSent || step == DisconnectSent):
		if c := t.latestClosed(id); c != nil {
			return c
		}
	}
	if c == nil {
		if c = t.byQP[qp]; c == nil || c.id != 0 {
			c = new(end)
		}
		c.id, t.open[id] = id, c
	}
	if qp.number != 0 {
		c.qp, t.byQP[qp] = qp, c
	}
	return c
}

func (t *tracker) retire(c *end) {
	delete(t.open, c.id)
	if t.byQP[c.qp] == c {
		delete(t.byQP, c.qp)
	}
	t.closed[t.nextClosed] = c
	t.nextClosed = (t.nextClosed + 1) % len(t.closed)
}

func (t *tracker) latestClosed(id uint64) (latest *end) {
	for _, c := range t.closed {
		if c != nil && c.id == id && (latest == nil || c.number > latest.number) {
			latest = c
		}
	}
	return latest
}
