package trace

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
)

// lossCheck is how soon a loss is noticed that no record follows.
const lossCheck = time.Second

type kernelSession struct {
	reader *ringbuf.Reader

	mu                  sync.Mutex // against close
	closed              bool
	ring, counts, marks *ebpf.Map
	programs            []loadedProgram
	links               []link.Link
	// skipped counts the runs that the kernel left out, because the same program was
	// under way, and that no backup made up for. Only records uses it.
	skipped uint64
}

type loadedProgram struct {
	*ebpf.Program
	role role
}

func (s *kernelSession) records(ctx context.Context, take func(*record, uint64) bool) error {
	stop := context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.closed {
			_ = s.detach()
			_ = s.reader.Flush() // Read then gives what is left, and ErrFlushed
		}
	})
	defer stop()

	var raw ringbuf.Record
	s.reader.SetDeadline(time.Now().Add(lossCheck))
	for {
		readErr := s.reader.ReadInto(&raw)
		flushed := errors.Is(readErr, ringbuf.ErrFlushed)
		switch {
		case readErr == nil:
			var r record
			if _, err := binary.Decode(raw.RawSample, binary.NativeEndian, &r); err != nil {
				return err
			}
			if !take(&r, r.Lost+s.skipped) {
				return nil
			}
		case flushed || errors.Is(readErr, os.ErrDeadlineExceeded):
			lost, err := s.countLost()
			if err != nil || !take(nil, lost) || flushed {
				return err
			}
			s.reader.SetDeadline(time.Now().Add(lossCheck))
		default:
			return readErr
		}
	}
}

func (s *kernelSession) countLost() (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, os.ErrClosed
	}
	var missed uint64
	for _, program := range s.programs {
		if program.role == backup {
			continue
		}
		stats, err := program.Stats()
		if err != nil {
			return 0, err
		}
		missed += stats.RecursionMisses
	}
	var c counts // read last, so that it has the rescues of those misses
	err := s.counts.Lookup(uint32(0), &c)
	s.skipped = missed - min(missed, c.Rescued)
	return c.Dropped + s.skipped, err
}

func (s *kernelSession) detach() (err error) {
	for _, attached := range slices.Backward(s.links) { // a backup before its primary
		err = errors.Join(err, attached.Close())
	}
	s.links = nil
	return err
}

func (s *kernelSession) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return os.ErrClosed
	}
	s.closed = true
	err := s.detach()
	if s.reader != nil {
		err = errors.Join(err, s.reader.Close())
	}
	for _, program := range s.programs {
		err = errors.Join(err, program.Close())
	}
	return errors.Join(err, s.ring.Close(), s.counts.Close(), s.marks.Close())
}
