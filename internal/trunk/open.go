package trunk

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// diallerRole is the end of a trunk that opens streams.
type diallerRole struct {
	*Trunk
	onRetire  func(*Trunk)
	gotRetire bool
}

// errTrunkLost says that the server cannot have accepted the stream, and that a new trunk
// may reach it or its successor.
var errTrunkLost = fmt.Errorf("%w: the listener has closed, or its process has ended", syscall.ECONNREFUSED)

var refusals = [...]error{
	notRefused:       errTrunkLost,
	refusedRetired:   errTrunkLost,
	refusedBusy:      fmt.Errorf("%w: the listener has %d dials waiting for its backlog", syscall.ECONNREFUSED, maxQueued),
	refusedNoPort:    fmt.Errorf("%w: the listener has %d connections from this address", syscall.EADDRNOTAVAIL, portCount),
	refusedPortInUse: fmt.Errorf("%w: the listener has a connection from this address and port", syscall.EADDRINUSE),
}

func newDialledTrunk(carrier Carrier, options Options, onRetire func(*Trunk)) *Trunk {
	t := newTrunk(carrier, options)
	t.role = &diallerRole{Trunk: t, onRetire: onRetire}
	return t
}

func (t *Trunk) isActive() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state == active
}

// beginStream sends an open, unless the trunk is full or retired.
func (t *Trunk) beginStream(r Request) *Stream {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expired() {
		t.retire()
		t.progress()
	}
	if t.state != active || t.count == t.info.MaxStreams {
		return nil
	}
	s := t.newStream()
	s.ownPort = r.OwnPort
	s.owe(frameOpen)
	// Those that wait for room have no number yet.
	if r.Dedicated || t.lastID >= math.MaxUint32-MaxStreams {
		t.retire()
	}
	t.progress()
	return s
}

// open waits for the listener, and confirms the stream if the attempt may. After an error
// the server accepts nothing.
func (s *Stream) open(ctx context.Context, attempt Attempt) error {
	defer context.AfterFunc(ctx, s.Reader.Wake)()
	attempt.Expecting(s.watchPeer())
	s.Lock()
	defer s.ProgressAndUnlock()
	err := s.awaitPhase(ctx, ready)
	if err == nil {
		s.Unlock()
		err = attempt.Claim()
		s.Lock()
	}
	if err == nil {
		s.owe(frameConfirm)
		err = s.awaitPhase(ctx, open)
	}
	if err != nil {
		s.withdraw()
	}
	return err
}

func (s *Stream) withdraw() {
	switch {
	case s.forgotten:
	case s.id == 0:
		s.trunk.forget(s, nil)
	default:
		s.finish(frameReset)
	}
}

// awaitPhase lets go of the lock while it waits.
func (s *Stream) awaitPhase(ctx context.Context, wanted phase) error {
	for s.trunk.progress(); s.phase != open; {
		switch {
		case isViolation(s.Err()):
			return s.Err()
		case s.finishing():
			return refusals[s.refusal]
		case s.phase == wanted:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		s.Unlock()
		s.trunk.carrier.Wait(&s.policies[socket.Reading], s.Reader.Waiter)
		s.Lock()
	}
	return nil
}

// watchPeer returns whether the listener has answered this open, or else any frame since
// the last call. One that is stopped has done neither, while its kernel still takes TCP.
func (s *Stream) watchPeer() (alive func() bool) {
	s.Lock()
	defer s.Unlock()
	t, begun := s.trunk, time.Now()
	seen := t.in.frames
	return func() bool {
		t.carrier.Poll() // in a busy process, nobody else may have got to that
		s.Lock()
		defer s.Unlock()
		before := seen
		seen = t.in.frames
		unread := t.state != ended && t.carrier.Buffered() > 0 // then it is we who are slow
		return s.phase != opening || seen != before || unread || time.Since(begun) < answerGrace
	}
}

func (t *diallerRole) receive(f frame) error {
	s := t.streams[f.stream]
	switch {
	case f.kind == frameRetire && !t.gotRetire:
		t.gotRetire = true
		t.retire()
	case s == nil:
		return f.outOfTurn()
	case f.kind == frameQueued && s.phase == opening:
		s.phase = queued
	case f.kind == frameReady && s.phase < ready:
		s.phase, s.local, s.peerMappings = ready, netip.AddrPortFrom(s.local.Addr(), f.port()), f.mappings()
		s.Reader.Wake()
	case f.kind == frameRefuse && s.phase < ready:
		if s.refusal = refusal(f.value); s.refusal == refusedRetired {
			t.retire()
		}
		t.forget(s, nil)
	case f.kind == frameReset && s.phase == ready, f.kind == frameClose && s.sentFinal:
		t.receiveFinal(s)
		s.Reader.Wake()
	default:
		return f.outOfTurn()
	}
	return nil
}

func (t *diallerRole) forgetting(s *Stream) {
	if s.phase != open && s.id != 0 {
		if t.noteOpen(false); t.fruitless >= fruitlessToRetire {
			t.retire()
		}
	}
}

func (t *diallerRole) retiring()  { t.onRetire(t.Trunk) }
func (*diallerRole) ending(error) {}

func (t *diallerRole) idleLimit() time.Duration {
	if t.lastID == 1 && t.options.FirstIdleLimit != 0 {
		return t.options.FirstIdleLimit
	}
	return cmp.Or(t.options.IdleLimit, IdleLimit)
}
