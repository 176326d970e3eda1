//go:build linux

package main

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A lane is one of a client's parallel lines of work. It does its part of a run, and says how many
// operations that was.
type lane func(run *run, watch *stopwatch) (int, error)

// A run is what the lanes do together.
type run struct {
	count, lanes int
	left         atomic.Int64
}

// take lets lanes compete for the operations, which shows whether they are served alike.
func (r *run) take(done int) bool {
	if r.lanes == 1 {
		return done < r.count
	}
	return r.left.Add(-1) >= 0
}

func runLanes(lanes []lane, count int) (total sample, _ error) {
	const leastEach = 8 // or a run would be mostly the start of its goroutines
	if len(lanes) > 1 {
		count = max(count, leastEach*len(lanes))
	}
	r := &run{count: count, lanes: len(lanes)}
	r.left.Store(int64(r.count))
	watches, done, failures := make([]*stopwatch, len(lanes)), make([]int, len(lanes)), make([]error, len(lanes))
	for i := range watches {
		watches[i] = newStopwatch(r, i)
	}
	var running sync.WaitGroup
	start := time.Now()
	for i, work := range lanes {
		running.Go(func() { done[i], failures[i] = work(r, watches[i]) })
	}
	running.Wait()
	total.elapsed, total.fewest = time.Since(start), slices.Min(done)
	for i, watch := range watches {
		total.operations += done[i]
		total.latencies = append(total.latencies, watch.latencies...)
	}
	return total, errors.Join(failures...)
}

// A stopwatch times a sample of operations, because the clock is not free.
type stopwatch struct {
	stride, skip int
	latencies    []time.Duration
}

func newStopwatch(r *run, index int) *stopwatch {
	const maxSamples = 4000
	// An odd stride does not fall into step with a ring.
	stride := r.count/maxSamples | 1
	return &stopwatch{stride, index % stride, make([]time.Duration, 0, 2*r.count/r.lanes/stride+1)}
}

func (w *stopwatch) time(operation func() error) error {
	if w.skip--; w.skip >= 0 {
		return operation()
	}
	start := time.Now()
	err := operation()
	w.latencies, w.skip = append(w.latencies, time.Since(start)), w.stride-1
	return err
}

// repeated makes a lane of an operation.
func (w workload) repeated(operation func() error) lane {
	return func(r *run, watch *stopwatch) (done int, err error) {
		tick := time.Tick(w.Pace) // nil without one
		for ; err == nil && r.take(done); done++ {
			if tick != nil {
				<-tick
			}
			err = watch.time(operation)
		}
		return done, err
	}
}

// inBackground repeats a step until stop is called.
func inBackground(step func() error) (stop func() error) {
	var stopped atomic.Bool
	ended := make(chan error)
	go func() {
		var err error
		for err == nil && !stopped.Load() {
			err = step()
		}
		ended <- err
	}()
	return func() error {
		stopped.Store(true)
		return <-ended
	}
}

// compute is a step that only keeps a processor busy.
func compute() error { return nil }
