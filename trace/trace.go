// Package trace shows, live, what the kernel's RDMA connection manager does for
// every process on the host: each connection's steps with their timing,
// rejections with their reasons, and the errors of queue pairs.
//
// It needs root, and Linux with BTF. The eBPF programs are assembled at run time
// from the running kernel's own types, so there is no compiler and no object file.
// Nothing is loaded until Start, and no other package of this module imports this one.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"os"
)

// What Start may find missing. Its error matches one of these, or
// errors.ErrUnsupported on other systems, and its text has the details and the cure.
var (
	ErrNoPrivilege  = errors.New("no privilege to trace")
	ErrNoBTF        = errors.New("no BTF")
	ErrNoTracepoint = errors.New("no tracepoint")
)

const (
	defaultBuffer = 4 << 20
	maxBuffer     = 1 << 30
)

// Config says what to trace. The zero value traces everything, and an event must
// pass every filter that is set.
type Config struct {
	// Port keeps the connections that have it at either end.
	Port uint16
	// PID and Process keep the connections of one owner; see Event. Only the first
	// 15 bytes of a name count, as in the kernel.
	PID     int
	Process string
	// BufferSize is how many bytes of events the kernel holds for a slow reader, at
	// about 500 each. It is rounded up to a power of two pages. Zero means 4 MiB.
	BufferSize int
}

func (c Config) keeps(e Event) bool {
	const maxName = 15
	short := func(name string) string { return name[:min(len(name), maxName)] }
	return (c.Port == 0 || c.Port == e.Local.Port() || c.Port == e.Remote.Port()) &&
		(c.PID == 0 || c.PID == e.PID) &&
		(c.Process == "" || short(c.Process) == short(e.Process))
}

func (c Config) ringSize() uint32 {
	return 1 << bits.Len(uint(max(cmp.Or(c.BufferSize, defaultBuffer), os.Getpagesize())-1))
}

// A Tracer is a set of programs in the kernel, and their events.
type Tracer struct {
	config  Config
	session session
	tracker *tracker
	gaps    []error
}

// A session is the kernel's side of a Tracer.
type session interface {
	// records calls take, with a nil record if only the count of lost ones may have
	// grown, until that returns false or the context has ended and none is left.
	records(ctx context.Context, take func(r *record, lost uint64) bool) error
	close() error
}

// Start begins to trace. All that happens after it returns is seen, or counted as
// lost. The Tracer must be closed.
func Start(config Config) (*Tracer, error) {
	if config.PID < 0 {
		return nil, fmt.Errorf("trace: PID %d is negative", config.PID)
	}
	if config.BufferSize < 0 || config.BufferSize > maxBuffer {
		return nil, fmt.Errorf("trace: BufferSize %d is not between 0 and 1 GiB", config.BufferSize)
	}
	t := &Tracer{config: config}
	if err := t.attach(); err != nil {
		return nil, err
	}
	return t, nil
}

// Gaps returns an error for each thing that cannot be shown on this kernel,
// although the rest can.
func (t *Tracer) Gaps() []error { return t.gaps }

// Events yields the events in order. When the context ends, tracing stops for
// good, and the sequence ends after the events that came before. An error ends it
// too. Only one goroutine may range at a time.
func (t *Tracer) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		err := t.session.records(ctx, func(r *record, lost uint64) bool {
			if event, ok := t.tracker.loss(r, lost); ok && !yield(event, nil) {
				return false
			}
			if r == nil {
				return true
			}
			event, ok := t.tracker.follow(r)
			return !ok || !t.config.keeps(event) || yield(event, nil)
		})
		if err != nil {
			yield(Event{}, fmt.Errorf("trace: %w", err))
		}
	}
}

// Close takes the programs out of the kernel. Events then gives an error that
// matches os.ErrClosed.
func (t *Tracer) Close() error { return t.session.close() }
