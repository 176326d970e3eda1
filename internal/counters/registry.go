package counters

import (
	"maps"
	"sync"
	"sync/atomic"
)

// These count the moves of trunks from RDMA to TCP, and back.
var (
	Failovers atomic.Uint64
	Failbacks atomic.Uint64
)

// A Route says what carries a connection.
type Route struct{ Transport, Device, Backend string }

// totalOf leaves out the back end, so that a device has one total whatever drives it.
func totalOf(source Source) Route {
	route := source.Route()
	route.Backend = ""
	return route
}

// A Trunk is the one that a stream is on.
type Trunk struct {
	// ID is unique in the process, and not 0.
	ID uint64
	// Moves counts those to TCP and those back.
	Moves uint64
}

// A Total is the sum over some connections.
type Total struct {
	Counters
	// Open counts those that have not been released.
	Started, Open int
}

func (t Total) plus(other Total) Total {
	t.Add(other.Counters)
	t.Started += other.Started
	t.Open += other.Open
	return t
}

// A Source is one connection, or a trunk with all of its own.
type Source interface {
	Route() Route
	Total() Total
}

// The registry's lock comes before those of its sources.
var registry = struct {
	sync.Mutex
	open  map[Source]struct{}
	ended map[Route]Total
}{open: map[Source]struct{}{}, ended: map[Route]Total{}}

// Register has a source counted from now on.
func Register(source Source) {
	registry.Lock()
	defer registry.Unlock()
	registry.open[source] = struct{}{}
}

// Unregister keeps the last counts of a source that has ended.
func Unregister(source Source) {
	registry.Lock()
	defer registry.Unlock()
	last := source.Total()
	last.Open = 0
	registry.ended[totalOf(source)] = registry.ended[totalOf(source)].plus(last)
	delete(registry.open, source)
}

// ByRoute covers all sources that this process has had.
func ByRoute() map[Route]Total {
	registry.Lock()
	defer registry.Unlock()
	totals := maps.Clone(registry.ended)
	for source := range registry.open {
		totals[totalOf(source)] = totals[totalOf(source)].plus(source.Total())
	}
	return totals
}
