package qpstream

import (
	"maps"
	"sync"
)

// registry has the process's streams from Start until they are released.
var registry = streamRegistry{open: map[*Stream]struct{}{}, ended: map[Route]Total{}}

type streamRegistry struct {
	mu    sync.Mutex // comes before a socket's lock
	open  map[*Stream]struct{}
	ended map[Route]Total
}

// A Total is the sum over some streams.
type Total struct {
	Counters
	// Open counts those that have not been released.
	Started, Open int
}

func (t Total) with(s *Stream, open int) Total {
	t.add(s.Counters())
	t.Started++
	t.Open += open
	return t
}

// TotalsByRoute covers all streams that this process has started.
func TotalsByRoute() map[Route]Total {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	totals := maps.Clone(registry.ended)
	for s := range registry.open {
		totals[s.route] = totals[s.route].with(s, 1)
	}
	return totals
}

func (r *streamRegistry) add(s *Stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s] = struct{}{}
}

func (r *streamRegistry) remove(s *Stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended[s.route] = r.ended[s.route].with(s, 0)
	delete(r.open, s)
}
