package verbs

import (
	"errors"
	"sync"
)

// failedDeregs are the regions of one device that have been closed, and that the
// kernel has refused to deregister.
type failedDeregs struct {
	mu   sync.Mutex
	byPD map[*PD][]*MR
}

func (f *failedDeregs) add(mr *MR) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byPD == nil {
		f.byPD = map[*PD][]*MR{}
	}
	f.byPD[mr.pd] = append(f.byPD[mr.pd], mr)
}

func (f *failedDeregs) take(pd *PD) []*MR {
	f.mu.Lock()
	defer f.mu.Unlock()
	regions := f.byPD[pd]
	delete(f.byPD, pd)
	return regions
}

// free follows the closing of the device's file, which ends all its registrations.
func (f *failedDeregs) free() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, regions := range f.byPD {
		for _, mr := range regions {
			err = errors.Join(err, mr.free())
		}
	}
	f.byPD = nil
	return err
}
