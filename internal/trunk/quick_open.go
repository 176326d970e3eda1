package trunk

import (
	"context"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// An Opening is a stream whose open has been sent, and not answered yet. Either Dial or Abandon
// takes it. A nil one has been taken.
type Opening struct{ stream atomic.Pointer[Stream] }

func (o *Opening) take() *Stream {
	if o == nil {
		return nil
	}
	return o.stream.Swap(nil)
}

// Abandon withdraws the open, unless a Dial has gone on with it.
func (o *Opening) Abandon() {
	if s := o.take(); s != nil {
		s.Lock()
		defer s.ProgressAndUnlock()
		s.withdraw()
	}
}

// Open is Dial for a trunk that is there, and a listener that answers before the caller would
// have to park. It needs no goroutine and no timer. Otherwise it returns what it has begun, or nothing.
func (d *Dialer[Key]) Open(ctx context.Context, key Key) (*Stream, *Opening) {
	trunks, wantsSpare := d.trunks(key)
	if wantsSpare {
		return nil, nil
	}
	for _, t := range trunks {
		if !t.passesAtOnce() {
			continue
		}
		s := t.beginStream(Request{})
		if s == nil {
			continue
		}
		if s.openAtOnce(ctx) {
			return s, nil
		}
		begun := new(Opening)
		begun.stream.Store(s)
		return nil, begun
	}
	return nil, nil
}

// openAtOnce never leaves a confirm owed, since the dial could then not be given up.
func (s *Stream) openAtOnce(ctx context.Context) bool {
	t := s.trunk
	t.carrier.Glance(&s.policies[socket.Reading], s.Reader.Waiter)
	s.Lock()
	defer s.ProgressAndUnlock()
	if s.phase != ready || s.finishing() || ctx.Err() != nil || t.out.waiting() || !t.roomForControl() {
		return false
	}
	s.owe(frameConfirm)
	t.sendOwed(s)
	return true
}
