package shm

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

var (
	errWildWindow = errors.New("the peer has published a window outside the shared segment")
	errQueueFull  = errors.New("a work queue is full")
)

// A link is how a QP reaches beyond its segment.
type link interface {
	// ring wakes the peer, and never blocks.
	ring()
	// lose ends the connection.
	lose(cause error)
}

// A queuePair is a reliable one, on a mapped segment.
type queuePair struct {
	queue *queue
	link  link

	regions
	out producer // guarded by the stream's lock

	receives fifo[receive]
	sent     fifo[verbs.RequestID] // signalled, and in the peer's inbox

	// broken is set when the peer has misbehaved. Nothing completes after that.
	broken atomic.Bool
	// watched says that the QP is in its queue's list. It changes under the
	// queue's lock, which also guards the rest.
	watched atomic.Bool
	in      consumer
	quiet   int // what watching has cost since the last completion
	state   qpState
}

type qpState int

const (
	// qpNew takes no messages, since its stream has not met the peer.
	qpNew qpState = iota
	qpOpen
	qpClosed
)

type receive struct {
	id   verbs.RequestID
	slot []byte
}

func newQueuePair(q *queue, l link, segment []byte, ours side, capacity verbs.Capacity) *queuePair {
	own := inboxOf(segment, ours)
	p := &queuePair{
		queue: q, link: l, regions: regions{arena: own.arena},
		in: consumer{inbox: own}, out: producer{inbox: inboxOf(segment, ours.other())},
	}
	p.in.fit(capacity.RecvDepth)
	p.receives.init(capacity.RecvDepth)
	p.sent.init(capacity.SendDepth)
	return p
}

// MaxInline is unlimited, because every payload is copied during its post.
func (p *queuePair) MaxInline() int { return math.MaxInt32 }

func (p *queuePair) PostRecv(requests []verbs.RecvRequest) (int, error) {
	for i := range requests {
		slot, err := p.resolve(requests[i].Segments)
		if err != nil {
			return i, err
		}
		if !p.receives.push(receive{requests[i].ID, slot}) {
			return i, errQueueFull
		}
	}
	return len(requests), nil
}

func (p *queuePair) PostSend(requests []verbs.SendRequest) (posted int, err error) {
	before, signalled := p.out.next, false
	for ; posted < len(requests); posted++ {
		request := &requests[posted]
		if err = p.deliver(request); err != nil {
			break
		}
		// What reaches a closed inbox may never be seen, so it never completes.
		// The hang-up that follows ends the stream.
		if request.Flags&verbs.Signaled == 0 || p.out.closed.Load() != 0 || p.broken.Load() {
			continue
		}
		if signalled = true; !p.sent.push(request.ID) {
			err = errQueueFull
			break
		}
	}
	if p.out.next != before && p.out.attentive.Load() == 0 && p.out.attentive.Swap(1) == 0 {
		p.link.ring()
	}
	switch {
	case signalled && (p.queue.armed.Load() || !p.watched.Load()):
		p.queue.alert(p)
	case !p.watched.Load():
		p.Wake() // an answer is likely
	}
	return posted, err
}

// deliver fails for a bad request. A bad peer breaks the QP instead.
func (p *queuePair) deliver(request *verbs.SendRequest) (err error) {
	payload := request.Inline
	if len(request.Segments) > 0 {
		if payload, err = p.resolve(request.Segments); err != nil {
			return err
		}
	}
	if p.broken.Load() {
		return nil
	}
	h := header{kind: kindSend, immediate: request.Immediate, length: uint32(len(payload))}
	switch op := request.Op; {
	case op == verbs.OpWrite || op == verbs.OpWriteImmediate:
		target, inside := within(p.out.arena, request.Remote.Address, len(payload))
		if !inside {
			p.breakOff(errWildWindow)
			return nil
		}
		copy(target, payload)
		if op == verbs.OpWrite {
			return nil
		}
		h.kind, payload = kindWrite, nil
	case op != verbs.OpSendImmediate || len(payload) > maxPayload:
		return fmt.Errorf("shared memory does not carry operation %d with %d bytes", op, len(payload))
	}
	if err := p.out.put(h, payload); err != nil {
		p.breakOff(err)
	}
	return nil
}

func (p *queuePair) breakOff(cause error) {
	p.broken.Store(true)
	p.link.lose(cause)
}

func (p *queuePair) hasMessage() bool {
	return p.in.stirred() && !p.receives.empty() && !p.broken.Load()
}
func (p *queuePair) hasNews() bool { return p.hasMessage() || !p.sent.empty() }

// poll appends all completions. Whatever the peer does, there are no more than
// requests that we have posted.
func (p *queuePair) poll(found []verbs.Completion) []verbs.Completion {
	for !p.sent.empty() {
		found = append(found, verbs.Completion{ID: p.sent.pop()})
	}
	before := p.in.next
	for p.hasMessage() {
		r := p.receives.pop()
		h, err := p.in.take(r.slot)
		if err != nil {
			p.breakOff(err)
			break
		}
		kind := verbs.Received
		if h.kind == kindWrite {
			kind = verbs.ReceivedWrite
		}
		found = append(found, verbs.Completion{ID: r.id, Kind: kind, Length: h.length, Immediate: h.immediate, HasImmediate: true})
	}
	if p.in.next != before {
		p.in.release()
	}
	return found
}

// Wake has the next Poll find all that has been sent to the QP, without
// waiting for the doorbell.
func (p *queuePair) Wake() {
	if !p.watched.Load() {
		p.queue.watch(p)
	}
}

func (p *queuePair) Fail() error {
	p.in.closed.Store(1)
	p.queue.watch(p)
	return nil
}

// Close leaves the segment to the connector, but never touches it again.
func (p *queuePair) Close() error {
	p.queue.remove(p)
	p.freeAll()
	return nil
}
