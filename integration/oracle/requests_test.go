//go:build linux && amd64

package oracle

import (
	"cmp"
	"errors"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func (r *script) bytes(size int) []byte {
	var b []byte
	for len(b) < size {
		b = le.AppendUint64(b, r.random.Uint64())
	}
	return b[:size]
}

// segments point nowhere: only an adapter would follow them.
func (r *script) segments(count int) []driver.Segment {
	var segments []driver.Segment
	for range count {
		segment := driver.Segment{
			Address: r.random.Uint64(), Length: r.random.Uint32() >> r.between(8, 32),
			Key: driver.LocalKey(r.random.Uint32() >> (32 - cmp.Or(r.KeyBits, 32))),
		}
		segments = append(segments, segment)
	}
	return segments
}

var allOps = []driver.SendOp{
	driver.OpSend, driver.OpSendImmediate, driver.OpSendInvalidate, driver.OpWrite, driver.OpWriteImmediate,
	driver.OpRead, driver.OpCompareSwap, driver.OpFetchAdd,
}

func (r *script) op(kind uverbs.QPType) driver.SendOp {
	for {
		op := pick(r, r.Ops)
		switch {
		case op == driver.OpSend, kind == uverbs.QPTypeRC, kind == uverbs.QPTypeXRCSend,
			kind == uverbs.QPTypeUC && op <= driver.OpSendImmediate,
			kind == uverbs.QPTypeUD && op == driver.OpSendImmediate:
			return op
		}
	}
}

// ethernetHeaderSize is the least that a raw packet can be.
const ethernetHeaderSize = 14

// sendRequest sets every field, so that one used for the wrong operation shows.
func (r *script) sendRequest(q *qp) driver.SendRequest {
	request := driver.SendRequest{
		ID: driver.RequestID(r.random.Uint64()), Op: r.op(q.kind), Flags: driver.SendFlags(r.between(0, 7)),
		Immediate: r.random.Uint32(), Invalidate: driver.RemoteKey(r.random.Uint32()),
		Remote:  driver.Remote{Address: r.random.Uint64(), Key: driver.RemoteKey(r.random.Uint32())},
		Compare: r.random.Uint64(), Swap: r.random.Uint64(), Add: r.random.Uint64(),
		RemoteSRQ: driver.SRQNumber(r.random.Uint32() >> 8),
	}
	leastSegments, leastInline := 0, 1
	if q.kind == uverbs.QPTypeRawPacket {
		leastSegments, leastInline = 1, ethernetHeaderSize
	}
	switch {
	case request.Op == driver.OpCompareSwap || request.Op == driver.OpFetchAdd:
		request.Segments = r.segments(1)
		request.Segments[0].Length = 8
	case request.Op != driver.OpRead && int(q.caps.MaxInlineData) >= leastInline && r.oneIn(2):
		request.Inline = r.bytes(r.between(leastInline, int(q.caps.MaxInlineData)))
	default:
		request.Segments = r.segments(r.between(leastSegments, min(int(q.caps.MaxSendSGE), r.MaxSegments)))
	}
	for _, d := range r.Differences {
		if d.AvoidsInSend != nil {
			d.AvoidsInSend(&request)
		}
	}
	return request
}

// addressFrame points a raw packet's first segment at a random header. The
// provider reads the destination from there. We follow no segment, and are told.
func (r *script) addressFrame(first *driver.Segment) (to [2]*driver.Destination) {
	if r.frames == nil {
		var err error
		if r.frames, err = r.sides[vendorSide].kernel.Alloc(pageSize); err != nil {
			r.failf("no room for frames: %v", err)
		}
		copy(r.frames, r.bytes(pageSize))
	}
	header := r.frames[r.random.IntN(pageSize-ethernetHeaderSize):]
	first.Address, first.Length = uverbs.Address(header), ethernetHeaderSize

	ours := r.sides[ourSide]
	ah, err := ours.device.CreateAH(ours.pd, driver.Path{Ethernet: true, DestMAC: [6]byte(header), AHAttr: uverbs.AHAttr{IsGlobal: 1}})
	if err != nil {
		r.failf("no address for a frame: %v", err)
	}
	to[ourSide] = &driver.Destination{Vector: ah.Vector}
	return to
}

func (r *script) postSends(q *qp) {
	length, room := r.chainLength(), int(q.caps.MaxSendWR)-len(q.unretired)
	if !r.OverfillsSends || !r.oneIn(4) {
		length = min(length, room)
	}
	if length <= 0 {
		return
	}
	var chains [2][]driver.SendRequest
	for i := range length {
		request := r.sendRequest(q)
		if i == room-1 {
			request.Flags |= driver.Signaled // or the queue would stay full for good
		}
		var to [2]*driver.Destination
		if q.kind == uverbs.QPTypeUD {
			to = r.destination()
		} else if q.kind == uverbs.QPTypeRawPacket && request.Inline == nil {
			to = r.addressFrame(&request.Segments[0])
		}
		for s := range chains {
			request.To = to[s]
			chains[s] = append(chains[s], request)
		}
	}
	result := r.post(verbPostSend, q.handle, min(length, room), func(s int) (int, error) { return q.twins[s].PostSend(chains[s]) })
	for _, request := range chains[ourSide][:min(length, room)] {
		q.waiting, q.unretired = append(q.waiting, request), append(q.unretired, request.ID)
		q.posted++
	}
	r.tally.MostSends = max(r.tally.MostSends, q.posted)
	r.tally.SendLaps = max(r.tally.SendLaps, q.posted/int(q.caps.MaxSendWR))
	if len(result.Stores) > 1 && result.Stores[0].continuedBy(result.Stores[1]) {
		r.tally.Bursts++
	}
}

func (r *script) postReceives(q *receiveQueue) {
	if q == nil {
		return
	}
	length, room := r.chainLength(), q.depth-len(q.waiting)-r.unpolledReceives(q)
	if !r.OverfillsReceives || !r.oneIn(4) {
		length = min(length, room)
	}
	if length <= 0 {
		return
	}
	var chain []driver.RecvRequest
	for range length {
		request := driver.RecvRequest{
			ID: driver.RequestID(r.random.Uint64()), Segments: r.segments(r.between(0, min(q.segments, r.MaxSegments))),
		}
		for _, d := range r.Differences {
			if d.AvoidsInReceive != nil {
				d.AvoidsInReceive(&request)
			}
		}
		chain = append(chain, request)
	}
	r.post(q.verb, q.handle, min(length, room), func(s int) (int, error) { return q.post[s](chain) })
	q.waiting = append(q.waiting, chain[:min(length, room)]...)
	q.posted += min(length, room)
	if q.verb == verbPostSRQ {
		r.tally.SRQLaps = max(r.tally.SRQLaps, q.posted/q.depth)
	} else {
		r.tally.RecvLaps = max(r.tally.RecvLaps, q.posted/q.depth)
		r.tally.MostReceives = max(r.tally.MostReceives, q.posted)
	}
}

// unpolledReceives still hold their places in a queue.
func (r *script) unpolledReceives(q *receiveQueue) (count int) {
	for _, c := range r.cqs {
		for _, e := range c.expected {
			if e.from == q {
				count++
			}
		}
	}
	return count
}

// post requires that both sides take the requests that fit, and no more.
func (r *script) post(v verb, on uverbs.Handle, fit int, post func(side int) (int, error)) *outcome {
	result := r.both(v, on, func(s *side, seen *outcome) error {
		posted, err := post(s.index)
		if s.index == ourSide && err != nil && !errors.Is(err, driver.ErrQueueFull) {
			r.failf("we refused request %d: %v", posted, err)
		}
		seen.Values = []uint32{uint32(posted)}
		return err
	})
	if int(result.Values[0]) != fit {
		r.failf("both sides took %d requests where %d fit: %v", result.Values[0], fit, result.Err)
	}
	if result.Err != nil {
		r.tally.Refusals++
	}
	return result
}

// poll compares the completions with each other, and with what the adapter meant.
func (r *script) poll(c *cq) int {
	room := r.between(1, 16)
	if r.Endures || r.LongChains {
		room *= 4
	}
	polled := r.must(verbPoll, c.handle, func(s *side, seen *outcome) error {
		// What an earlier poll left in the slice must not show through.
		completions := slices.Repeat([]driver.Completion{staleCompletion}, room)
		count, err := c.twins[s.index].Poll(completions)
		for _, wc := range completions[:count] {
			if wc.Status != driver.Success {
				wc = driver.Completion{ID: wc.ID, Status: wc.Status, VendorError: wc.VendorError, QP: wc.QP}
			}
			seen.Completions = append(seen.Completions, wc)
		}
		return err
	}).Completions
	for _, wc := range polled {
		if len(c.expected) == 0 {
			r.failf("both sides made up %+v", wc)
		}
		e := c.expected[0]
		if !e.isMetBy(wc) {
			r.failf("the provider misread the adapter:\n meant %+v\npolled %+v", e.Completion, wc)
		}
		if q := e.sender; q != nil {
			q.unretired = q.unretired[slices.Index(q.unretired, e.ID)+1:]
		}
		c.expected = c.expected[1:]
	}
	return len(polled)
}

var staleCompletion = driver.Completion{
	VendorError: 1, Length: 1, Immediate: 1, Invalidated: 1, SourceQP: 1, SourceLID: 1, PKeyIndex: 1, ServiceLevel: 1,
	PathBits: 1, HasImmediate: true, HasInvalidated: true, HasGRH: true, ChecksumOK: true, Timestamp: 1,
}

func (r *script) drain(c *cq) {
	for len(c.expected) > 0 {
		if r.poll(c) == 0 {
			r.failf("both sides missed %+v", c.expected[0].Completion)
		}
	}
}

func (r *script) arm(c *cq) {
	solicitedOnly := r.oneIn(2)
	r.must(verbArm, c.handle, func(s *side, _ *outcome) error { return c.twins[s.index].Arm(solicitedOnly) })
}

func (r *script) readEvent(c *cq) {
	ours, vendors := r.sides[ourSide].kernel.objects[c.handle], r.sides[vendorSide].kernel.objects[c.handle]
	if ours.events != vendors.events {
		r.failf("we have %d events to read, the vendor %d", ours.events, vendors.events)
	}
	if ours.events > 0 {
		r.must(verbReadEvent, c.handle, func(s *side, _ *outcome) error {
			s.kernel.focus.events--
			c.twins[s.index].EventRead()
			return nil
		})
	}
}
