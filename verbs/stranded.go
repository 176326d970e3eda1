package verbs

import (
	"errors"
	"sync"
)

// strandedRegions are those of one device that have been closed, and that the kernel
// has refused to deregister.
type strandedRegions struct {
	mu   sync.Mutex
	byPD map[*PD][]*MR
}

func (s *strandedRegions) add(mr *MR) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPD == nil {
		s.byPD = map[*PD][]*MR{}
	}
	s.byPD[mr.pd] = append(s.byPD[mr.pd], mr)
}

func (s *strandedRegions) take(pd *PD) []*MR {
	s.mu.Lock()
	defer s.mu.Unlock()
	regions := s.byPD[pd]
	delete(s.byPD, pd)
	return regions
}

// free follows the closing of the device's file, which ends all its registrations.
func (s *strandedRegions) free() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, regions := range s.byPD {
		for _, mr := range regions {
			err = errors.Join(err, mr.free())
		}
	}
	s.byPD = nil
	return err
}
