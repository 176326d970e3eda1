package qpstream

import (
	"maps"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Pool is the streams of one device, and the CQs that they share.
type Pool struct {
	*poller.Pool
	peers socket.Peers

	mu      sync.Mutex // no other is taken under it
	streams map[*Stream]struct{}
}

// NewPool takes the CQs over.
func NewPool(cqs *poller.Pool) *Pool {
	return &Pool{Pool: cqs, streams: map[*Stream]struct{}{}}
}

// Reserve finds room in a CQ for a stream of these sizes.
func (p *Pool) Reserve(sizes Sizes) (poller.Slot, error) {
	layout := sizes.layout()
	return p.Pool.Reserve(layout.completions())
}

func (p *Pool) add(s *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams[s] = struct{}{}
}

func (p *Pool) remove(s *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.streams, s)
}

// Reclaim has every stream shrink, for the sake of a new one. It reports whether more
// memory is on its way back.
func (p *Pool) Reclaim() (some bool) {
	p.mu.Lock()
	streams := slices.Collect(maps.Keys(p.streams))
	p.mu.Unlock()
	for _, s := range streams {
		some = s.reclaim() || some
	}
	p.Drain() // even if the event loops are standing by
	return some
}
