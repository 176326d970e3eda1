package qpstream

import "slices"

// Registering memory and deregistering it are kernel commands, which take a card
// from a millisecond to over a second. So the data path only asks for them, and
// goes on with the memory that it has. A goroutine runs them, and lasts as long as
// there are any. Map, Unmap and Close run their own, since they promise the result.

// pins is the work that a stream has for the kernel, besides the demands of growth.
type pins struct {
	unused  []Memory // to be freed, the oldest first
	pinning bool     // the goroutine has been started
}

func (s *Stream) freeLater(region Memory) {
	s.unused = append(s.unused, region)
	s.startPinning()
}

func (s *Stream) startPinning() {
	if !s.pinning {
		s.pinning = true
		go s.pin()
	}
}

func (s *Stream) pin() {
	defer s.lockPins()()
	// Freeing comes first, since it may make room.
	for s.freeUnused(); s.in.demand > 0 || s.out.demand > 0; s.freeUnused() {
		if s.in.demand > 0 {
			s.register(&s.in, &windowGrowth, s.moveWindow)
		}
		if s.out.demand > 0 {
			s.register(&s.out, &ringGrowth, s.moveRing)
		}
	}
	s.pinning = false
}

// lockPins takes pinMu and mu.
func (s *Stream) lockPins() (unlock func()) {
	s.pinMu.Lock()
	s.mu.Lock()
	return func() {
		s.mu.Unlock()
		s.pinMu.Unlock()
	}
}

// unlocked lets go of mu while a holder of both locks runs a command.
func (s *Stream) unlocked(command func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	command()
}

// freeUnusedNow is for a caller who holds no lock.
func (s *Stream) freeUnusedNow() {
	defer s.lockPins()()
	s.freeUnused()
}

// freeUnused needs both locks.
func (s *Stream) freeUnused() {
	for len(s.unused) > 0 {
		oldest := s.unused[0]
		var err error
		s.unlocked(func() { err = s.pair.Free(oldest) })
		if s.unused = slices.Delete(s.unused, 0, 1); err != nil {
			// Its key may still work, so the peer is shut out before Unmap can return.
			s.stop(localFailure(err))
			s.unlocked(func() { _ = s.pair.Fail() })
		}
	}
}
