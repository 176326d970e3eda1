package qpstream

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

// Each new CQ is four times the size of the one before, within these bounds,
// unless one stream needs more.
const (
	minQueueEntries = 1<<10 - 1
	maxQueueEntries = 1<<15 - 1
)

// A Pool shares a few completion queues among all the streams of one device.
type Pool struct {
	createCQ   func(entries int) (CompletionQueue, error)
	minEntries int
	maxEntries int
	limit      int // the device's

	// createMu is held while a CQ is made, so that a burst of streams makes one. It
	// comes before mu, which is held across no command.
	createMu sync.Mutex

	mu      sync.Mutex
	queues  []*queue
	peers   map[netip.Addr]*peer
	retired error
}

// NewPool returns a pool for a device whose CQs hold up to maxEntries.
func NewPool(maxEntries int, createCQ func(entries int) (CompletionQueue, error)) *Pool {
	return &Pool{
		createCQ: createCQ, minEntries: minQueueEntries, maxEntries: min(maxEntries, maxQueueEntries), limit: maxEntries,
		peers: map[netip.Addr]*peer{},
	}
}

// NewUnboundedPool returns a pool whose streams share one CQ, which cannot overflow.
func NewUnboundedPool(createCQ func() CompletionQueue) *Pool {
	p := NewPool(math.MaxInt32, func(int) (CompletionQueue, error) { return createCQ(), nil })
	p.minEntries, p.maxEntries = math.MaxInt32, math.MaxInt32
	return p
}

// Close frees a pool whose streams have all hung up or been abandoned.
func (p *Pool) Close() error {
	p.mu.Lock()
	queues := p.queues
	p.queues = nil
	p.mu.Unlock()

	var err error
	for _, q := range queues {
		err = errors.Join(err, q.close())
	}
	return err
}

// Reclaim has every stream give up its spare memory. It reports whether more is
// on its way back.
func (p *Pool) Reclaim() (some bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		q.mu.Lock()
		for _, s := range q.streams {
			some = s != nil && s.reclaim() || some
		}
		q.mu.Unlock()
		q.drain() // even if it is standing by
	}
	return some
}

// Retire stops every stream, and admits no more. It reports whether they have
// all left, in which case the pool is closed.
func (p *Pool) Retire(cause error) (closed bool) {
	p.mu.Lock()
	p.retired = cause
	for _, q := range p.queues {
		q.mu.Lock()
		q.fail(cause)
		q.mu.Unlock()
	}
	closed = len(p.peers) == 0
	p.mu.Unlock()

	if closed {
		_ = p.Close() // a device that is gone refuses
	}
	return closed
}

// A peer is what the streams to one host know together.
type peer struct {
	address netip.Addr
	streams int // guarded by the pool's lock
	// unresponsive spares later Closes the wait that one has made in vain.
	unresponsive atomic.Bool
}

func (p *peer) heardFrom() {
	// Loading first keeps the cache line shared.
	if p.unresponsive.Load() {
		p.unresponsive.Store(false)
	}
}

// A seat is one stream's share of the pool.
type seat struct {
	pool    *Pool
	queue   *queue
	serial  serial
	entries int // of the queue
	peer    *peer
}

func (p *Pool) reserve(remote netip.Addr, entries int) (s seat, err error) {
	if entries > p.limit {
		return seat{}, fmt.Errorf("the device's CQs hold %d entries, and a stream needs %d", p.limit, entries)
	}
	s = seat{pool: p, entries: entries}
	if s.peer, err = p.addStream(remote); err != nil {
		return seat{}, err
	}
	if !s.takeVacant() {
		if err := s.takeInNewQueue(); err != nil {
			p.removeStream(s.peer)
			return seat{}, err
		}
	}
	return s, nil
}

// addStream keeps the pool, and so its device, open until removeStream.
func (p *Pool) addStream(remote netip.Addr) (*peer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired != nil {
		return nil, p.retired
	}
	if p.peers[remote] == nil {
		p.peers[remote] = &peer{address: remote}
	}
	p.peers[remote].streams++
	return p.peers[remote], nil
}

func (p *Pool) removeStream(to *peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if to.streams--; to.streams == 0 {
		delete(p.peers, to.address)
	}
}

// takeVacant reports whether any queue had room.
func (s *seat) takeVacant() bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	for _, q := range s.pool.queues {
		if q.hasRoom(s.entries) {
			s.queue, s.serial = q, q.takeSeat(s.entries)
			return true
		}
	}
	return false
}

func (s *seat) takeInNewQueue() error {
	p := s.pool
	p.createMu.Lock()
	defer p.createMu.Unlock()
	if s.takeVacant() {
		return nil
	}
	entries := max(p.nextSize(), s.entries)
	cq, err := p.createCQ(entries)
	if err != nil {
		return err
	}
	q := startQueue(cq, entries)
	s.queue, s.serial = q, q.takeSeat(s.entries)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues = append(p.queues, q); p.retired != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.fail(p.retired)
	}
	return nil
}

func (p *Pool) nextSize() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries := p.minEntries
	for _, q := range p.queues {
		entries = max(entries, 4*q.entries+3)
	}
	return min(entries, p.maxEntries)
}

// leave gives the seat up, after its stream's pair has been closed.
func (s *seat) leave() {
	// The pair's last flushes must not take up the next stream's entries.
	s.queue.drain()

	p := s.pool
	p.mu.Lock()
	empty, failed := s.queue.freeSeat(s.serial, s.entries)
	// The first queue stays, for a program that has one connection at a time.
	unneeded := empty && (failed || s.queue != p.queues[0])
	if unneeded {
		p.queues = slices.DeleteFunc(p.queues, func(q *queue) bool { return q == s.queue })
	}
	p.mu.Unlock()

	if unneeded {
		_ = s.queue.close() // it has no users, so only a failed device can refuse
	}
	p.removeStream(s.peer)
}
