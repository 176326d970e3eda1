package qpstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The tests run streams over plain memory, in a synctest bubble, where time is
// fake and synctest.Wait returns when all that can happen has happened.

type memoryCQ struct {
	mu      sync.Mutex
	entries []verbs.Completion
	armed   bool
	events  chan struct{}
	failed  context.Context
	fail    context.CancelCauseFunc
}

func newMemoryCQ(int) (poller.CQ, error) {
	cq := &memoryCQ{events: make(chan struct{}, 1)}
	cq.failed, cq.fail = context.WithCancelCause(context.Background())
	return cq, nil
}

func (cq *memoryCQ) add(completions ...verbs.Completion) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.entries = append(cq.entries, completions...)
	if cq.armed && len(cq.events) == 0 {
		cq.events <- struct{}{}
	}
	cq.armed = false
}

func (cq *memoryCQ) Poll(completions []verbs.Completion) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	count := copy(completions, cq.entries)
	cq.entries = cq.entries[count:]
	return count, nil
}

func (cq *memoryCQ) Arm() error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.armed = true
	return nil
}

func (cq *memoryCQ) Wait(context.Context) error {
	select {
	case <-cq.events:
	case <-cq.failed.Done():
	}
	return context.Cause(cq.failed)
}

func (cq *memoryCQ) Close() error {
	cq.fail(verbs.ErrClosed)
	return nil
}

// A region's addresses are offsets, and its key is its index in its end.
type region struct {
	bytes []byte
	key   uint32
	// Memory on the heap keeps its bytes when it is freed.
	onHeap bool
}

func (r region) Bytes() []byte { return r.bytes }

func (r region) Segment(offset, length int) verbs.Segment {
	return verbs.Segment{Address: uint64(offset), Length: uint32(length), Key: verbs.LocalKey(r.key)}
}

func (r region) Remote(offset int) verbs.Remote {
	return verbs.Remote{Address: uint64(offset), Key: verbs.RemoteKey(r.key)}
}

// An end is a stream and, as an endQP, its QP.
type end struct {
	*Stream
	t      *testing.T
	wire   *sync.Mutex // guards the rest, at both ends
	peer   *end
	inline int
	scarce bool // it has no memory to grow
	// noHeap leaves it no memory to grow on the heap.
	noHeap bool
	// On iWARP it matters which end has dialled.
	iwarp, dialled bool

	capacity verbs.Capacity
	cq       *memoryCQ
	regions  []region
	receives []verbs.RecvRequest
	stalled  bool
	sends    []verbs.SendRequest // posted and not yet delivered
	posted   []verbs.SendRequest
	failed   bool
	freed    bool

	lost context.Context
	lose context.CancelCauseFunc

	confusesKinds bool // as Intel's provider does
}

type endQP struct{ *end }

func (e *end) open(pool *Pool, sizes Sizes) (*Stream, error) {
	slot, err := pool.Reserve(sizes)
	if err != nil {
		return nil, err
	}
	var framing Framing = Immediate{}
	if e.iwarp {
		framing = IWARP{Dialled: e.dialled}
	}
	e.cq, e.capacity = slot.CQ().(*memoryCQ), framing.Capacity(sizes.Capacity())
	return pool.Open(Endpoint{Slot: slot, QP: endQP{e}, Framing: framing, Sizes: sizes, Lost: e.lost, HangUp: func() error {
		e.peer.lose(errors.New("hung up"))
		return nil
	}})
}

func (p endQP) Alloc(size int, _ verbs.Access) (Memory, error) { return p.alloc(size, false), nil }

func (p endQP) alloc(size int, onHeap bool) Memory { return p.adopt(make([]byte, size), onHeap) }

func (p endQP) adopt(bytes []byte, onHeap bool) Memory {
	p.wire.Lock()
	defer p.wire.Unlock()
	p.regions = append(p.regions, region{bytes, uint32(len(p.regions)), onHeap})
	return p.regions[len(p.regions)-1]
}

func (p endQP) CanAlloc(_ int, _ verbs.Access, onHeap bool) bool {
	return !p.scarce && (!onHeap || !p.noHeap)
}

func (p endQP) TryAlloc(size int, access verbs.Access, onHeap bool) Memory {
	if !p.CanAlloc(size, access, onHeap) {
		return nil
	}
	return p.alloc(size, onHeap)
}

func (p endQP) Register(memory []byte, _ verbs.Access) (Memory, error) {
	return p.adopt(memory, true), nil
}

// Free makes any later use by the device a panic, but a plain write an error.
func (p endQP) Free(memory Memory) error {
	p.wire.Lock()
	defer p.wire.Unlock()
	r := &p.regions[memory.(region).key]
	assert.NotNil(p.t, r.bytes, "freed twice")
	r.scribble()
	r.bytes = nil
	return nil
}

func (r region) scribble() {
	if !r.onHeap {
		clear(r.bytes)
	}
}

func (e *end) pinned() (total int) {
	e.wire.Lock()
	defer e.wire.Unlock()
	for _, r := range e.regions {
		total += len(r.bytes)
	}
	return total
}

// inRegion reports whether bytes are registered memory.
func (e *end) inRegion(bytes []byte) bool {
	e.wire.Lock()
	defer e.wire.Unlock()
	return slices.ContainsFunc(e.regions, func(r region) bool {
		return uverbs.Address(bytes)-uverbs.Address(r.bytes) < uint64(len(r.bytes))
	})
}

func (p endQP) MaxInline() int { return p.inline }
func (endQP) Wake()            {}

func (p endQP) PostRecv(requests []verbs.RecvRequest) (int, error) {
	p.wire.Lock()
	defer p.wire.Unlock()
	for _, request := range requests {
		request.Segments = slices.Clone(request.Segments)
		p.receives = append(p.receives, request)
	}
	assert.LessOrEqual(p.t, len(p.receives), p.capacity.RecvDepth)
	return len(requests), nil
}

func (p endQP) PostSend(requests []verbs.SendRequest) (int, error) {
	p.wire.Lock()
	defer p.wire.Unlock()
	for _, request := range requests {
		assert.LessOrEqual(p.t, len(request.Inline), p.inline)
		request.Inline, request.Segments = slices.Clone(request.Inline), slices.Clone(request.Segments)
		p.sends, p.posted = append(p.sends, request), append(p.posted, request)
	}
	assert.LessOrEqual(p.t, len(p.sends), p.capacity.SendDepth)
	p.deliver()
	return len(requests), nil
}

// deliver reads segments only now, so a ring that is reused too early shows.
func (e *end) deliver() {
	for len(e.sends) > 0 && !e.stalled && !e.failed && !e.peer.failed {
		request := e.sends[0]
		if request.Op != verbs.OpWrite {
			if !assert.NotEmpty(e.t, e.peer.receives, "no receive is posted") {
				return
			}
			e.peer.take(request, e.payload(request))
		} else if payload := e.payload(request); len(payload) > 0 {
			target := e.peer.regions[request.Remote.Key].bytes
			if target == nil {
				e.failed = true
				e.cq.add(verbs.Completion{ID: request.ID, Status: verbs.RemoteAccessError})
				return
			}
			assert.Len(e.t, payload, copy(target[request.Remote.Address:], payload))
		}
		if e.sends = e.sends[1:]; request.Flags&verbs.Signaled != 0 {
			e.cq.add(verbs.Completion{ID: request.ID})
		}
	}
}

func (e *end) payload(request verbs.SendRequest) []byte {
	if len(request.Segments) == 0 {
		return request.Inline
	}
	return e.at(request.Segments[0])
}

func (e *end) at(segment verbs.Segment) []byte {
	return e.regions[segment.Key].bytes[segment.Address:][:segment.Length]
}

func (e *end) take(request verbs.SendRequest, payload []byte) {
	receive := e.receives[0]
	e.receives = e.receives[1:]
	kind, place := verbs.Received, e.at(receive.Segments[0])
	if request.Op == verbs.OpWriteImmediate {
		kind, place = verbs.ReceivedWrite, e.regions[request.Remote.Key].bytes[request.Remote.Address:]
	}
	if e.confusesKinds {
		kind = verbs.ReceivedEither
	}
	assert.Len(e.t, payload, copy(place, payload))
	e.cq.add(verbs.Completion{ID: receive.ID, Kind: kind, Length: uint32(len(payload)), Immediate: request.Immediate, HasImmediate: true})
}

func (p endQP) Fail() error {
	p.wire.Lock()
	defer p.wire.Unlock()
	p.failed = true
	return nil
}

// Close scribbles on the memory, so that the race detector sees any later use.
func (p endQP) Close() error {
	p.wire.Lock()
	defer p.wire.Unlock()
	for _, r := range p.regions {
		r.scribble()
	}
	p.freed = true
	return nil
}

func (e *end) setStalled(stalled bool) {
	e.wire.Lock()
	defer e.wire.Unlock()
	e.stalled = stalled
	e.deliver()
}

// dataPosted returns the data messages since the last call.
func (e *end) dataPosted() []verbs.SendRequest {
	e.wire.Lock()
	defer e.wire.Unlock()
	posted := e.posted
	e.posted = nil
	return slices.DeleteFunc(posted, func(r verbs.SendRequest) bool {
		return r.Op == verbs.OpWrite || rsocket.Message(r.Immediate).Op() > rsocket.OpDataGrant
	})
}

// A network has two hosts. When the test ends, it checks that all was freed.
type network struct {
	t     *testing.T
	pools [2]*Pool
	// How the next connection is made.
	inline        [2]int
	sizes         [2]Sizes
	scarce, likeC bool
	confusesKinds bool
	iwarp         bool // only if likeC, since the ends serve no reads
	keepAlive     time.Duration
	early         []byte // what the second end writes before the first has its reply
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, inline: [2]int{inlineSize, inlineSize}}
	for i := range n.pools {
		n.pools[i] = NewPool(poller.NewPool(2*maxDepth, newMemoryCQ))
		t.Cleanup(func() {
			assert.Zero(t, n.pools[i].peers.Len())
			assert.LessOrEqual(t, len(n.pools[i].Usage()), 1)
			for _, q := range n.pools[i].Usage() {
				assert.Zero(t, q.Subscribers)
				assert.Zero(t, q.Reserved)
			}
			assert.NoError(t, n.pools[i].Close())
			settle()
		})
	}
	return n
}

// open returns two ends that have not met.
func (n *network) open() (a, b *end) {
	wire := new(sync.Mutex)
	a, b = &end{}, &end{}
	for i, e := range []*end{a, b} {
		*e = end{t: n.t, wire: wire, peer: []*end{b, a}[i], inline: n.inline[i], scarce: n.scarce, confusesKinds: n.confusesKinds, iwarp: n.iwarp, dialled: i == 0}
		e.lost, e.lose = context.WithCancelCause(context.Background())
		var err error
		e.Stream, err = e.open(n.pools[i], n.sizes[i])
		require.NoError(n.t, err)
	}
	return a, b
}

func (n *network) connect() (a, b *end) {
	a, b = n.open()
	request := a.Hello()
	if n.likeC {
		request.Extension = rsocket.Extension{}
	}
	b.Meet(request)
	reply := b.Hello()
	reply.Credits = b.memory.credits() // only the real C copes with the none that it gets on iWARP
	if n.early != nil {
		b.Start(n.keepAlive)
		b.write(n.early)
		settle()
	}
	a.Meet(reply)
	a.Start(n.keepAlive)
	if n.early == nil {
		b.Start(n.keepAlive)
	}

	n.t.Cleanup(func() {
		_, _ = a.Close(), b.Close()
		linger()
		assert.True(n.t, a.freed && b.freed, "a QP was never closed")
	})
	settle()
	return a, b
}
