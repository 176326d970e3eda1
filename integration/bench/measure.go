//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A contender is one way to do a row's work.
type contender struct {
	name  string
	start func(context.Context, task) (session, error)
}

// A task is what a contender is asked to get ready for.
type task struct {
	workload
	profile bool
}

// A session is a client and a server, each a process of its own.
type session interface {
	// run does about count operations.
	run(count int) (sample, error)
	// finish returns the profiles, if any were asked for.
	finish() (map[end][]byte, error)
}

// A sample is the outcome of one run.
type sample struct {
	operations int
	fewest     int // that any lane did
	elapsed    time.Duration
	cpu        time.Duration   // of both processes; zero if it is not known
	latencies  []time.Duration // of some of the operations
}

// A result is a row's figures.
type result struct {
	Row      string
	Work     workload
	Series   []series
	Profiles map[end][]byte
}

// A series is one contender's figures, in nanoseconds.
type series struct {
	Name   string
	Target target
	// These have an entry for each round. Time and CPU are for one operation.
	Time, CPU, Share []float64
	P99              float64 // zero if too few operations were timed
	Counts           counts  // for one operation, if they were asked for
}

// rowLimit ends a row whose contender hangs.
const rowLimit = 5 * time.Minute

// measure lets the contenders take turns, so that each round's runs meet the same
// machine. The order alternates, so that none always follows the same rival.
func (o options) measure(ctx context.Context, r row) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, rowLimit)
	defer cancel() // which kills whatever is left

	var runners []*runner
	for i, c := range r.contenders {
		next := &runner{series: series{Name: c.name, Target: r.targets[c.name]}, lanes: r.work.Parallel, runTime: cmp.Or(o.runTime, r.runTime)}
		var err error
		if next.session, err = c.start(ctx, task{r.work, i == 0 && o.profiles != ""}); err == nil {
			err = next.warmUp()
		}
		if err != nil {
			return result{}, fmt.Errorf("%s: %w", c.name, err)
		}
		runners = append(runners, next)
	}

	const rounds = 7
	order := slices.Clone(runners)
	for range cmp.Or(o.rounds, rounds) {
		for _, next := range order {
			if err := next.record(); err != nil {
				return result{}, fmt.Errorf("%s: %w", next.Name, err)
			}
		}
		slices.Reverse(order)
	}

	measured := result{Row: r.name, Work: r.work}
	for i, next := range runners {
		var uncounted error
		if o.meter != nil {
			next.Counts, uncounted = o.meter.countsForOne(next.session, 3*next.count)
		}
		profiles, err := next.session.finish()
		if err = errors.Join(err, uncounted); err != nil {
			return result{}, fmt.Errorf("%s: %w", next.Name, err)
		}
		if i == 0 {
			measured.Profiles = profiles
		}
		next.P99 = p99(next.latencies)
		measured.Series = append(measured.Series, next.series)
	}
	return measured, nil
}

// A runner keeps one contender's runs near the length that is wanted.
type runner struct {
	series
	session   session
	runTime   time.Duration
	lanes     int
	count     int
	latencies []time.Duration
}

// warmUp ends with a run that is long enough to judge the next one by.
func (r *runner) warmUp() error {
	for r.count = 2; ; {
		if s, err := r.run(); err != nil || s.elapsed > r.runTime/8 {
			return err
		}
	}
}

func (r *runner) run() (sample, error) {
	s, err := r.session.run(r.count)
	switch {
	case err != nil:
		return s, err
	case s.operations <= 0 || s.elapsed <= 0:
		return s, errors.New("a run did nothing, or took no time")
	}
	// A short run says little about a long one.
	const maxGrowth = 50
	r.count = max(2, int(float64(s.operations)*min(maxGrowth, float64(r.runTime)/float64(s.elapsed))))
	return s, nil
}

func (r *runner) record() error {
	// While the rivals ran, a connection has shrunk. Theirs are not timed while they
	// register their buffers either.
	if _, lasting := r.session.(workers); lasting {
		if _, err := r.session.run(max(2, r.count/4)); err != nil {
			return err
		}
	}
	s, err := r.run()
	if err != nil {
		return err
	}
	r.Time = append(r.Time, float64(s.elapsed)/float64(s.operations))
	if s.cpu > 0 {
		r.CPU = append(r.CPU, float64(s.cpu)/float64(s.operations))
	}
	r.Share = append(r.Share, float64(s.fewest*r.lanes)/float64(s.operations))
	r.latencies = append(r.latencies, s.latencies...)
	return nil
}
