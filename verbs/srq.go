package verbs

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// SRQConfig describes a shared receive queue to be made.
type SRQConfig struct {
	// Depth is the least number of requests, and Segments that of segments in each.
	Depth, Segments int
	// Domain, if set, makes an SRQ for the XRC senders that are connected to it.
	// CQ takes the completions of such an SRQ, and of no other.
	Domain *XRCDomain
	CQ     *CQ
	// OnEvent, if set, is called from another goroutine with the events of the
	// queue, and when its device fails. It must not block.
	OnEvent func(Event)
}

// An SRQ is a receive queue that many queue pairs draw from. A receive completes
// on the RecvCQ of the queue pair that took it.
type SRQ struct {
	device          *Device
	name            objectName
	parents         parents
	users           users
	xrcCQ           *CQ
	backend         driver.SRQ
	number          SRQNumber
	depth, segments int

	mu     sync.Mutex
	closed bool
}

// CreateSRQ makes a shared receive queue.
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	device := pd.device
	if err := config.check(device); err != nil {
		return nil, err
	}
	s := &SRQ{
		device: device, name: device.events.add(handler{handle: config.OnEvent}),
		parents: parents{&pd.users}, xrcCQ: config.CQ,
	}
	request := driver.SRQRequest{PD: pd.backend, CreateSRQRequest: uverbs.CreateSRQRequest{
		UserHandle: uint64(s.name), PDHandle: pd.backend.Handle, MaxWR: uint32(config.Depth), MaxSGE: uint32(config.Segments),
	}}
	if config.Domain != nil {
		s.parents = append(s.parents, &config.Domain.users, &config.CQ.users)
		request.XRC = &driver.XRCTarget{Domain: config.Domain.handle, CQ: config.CQ.backend}
	}
	err := s.parents.adopt(func() (err error) {
		s.backend, err = device.context().CreateSRQ(request)
		return device.ringError(err)
	})
	if err != nil {
		device.events.remove(s.name)
		return nil, err
	}
	s.number = s.backend.Number()
	s.depth, s.segments = s.backend.Caps()
	return s, nil
}

func (c SRQConfig) check(device *Device) error {
	switch {
	case device.limits.SRQDepth == 0:
		return fmt.Errorf("%w: %s has no shared receive queues", ErrNotOffered, device.info.Name)
	case (c.Domain != nil || c.CQ != nil) && (c.Domain == nil || c.Domain.device != device || !device.owns(c.CQ)):
		return fmt.Errorf("%w: an XRC SRQ needs both a Domain and a CQ of its own device", ErrInvalid)
	}
	return errors.Join(
		device.checkRange("Depth", c.Depth, 1, device.limits.SRQDepth),
		device.checkRange("Segments", c.Segments, 1, device.limits.SRQSegments),
	)
}

// Number returns the RemoteSRQ by which XRC senders address the queue.
func (s *SRQ) Number() SRQNumber { return s.number }

// Capacity returns the depth, and the segments in a request, that were granted.
func (s *SRQ) Capacity() (depth, segments int) { return s.depth, s.segments }

// PostRecv is like a queue pair's.
func (s *SRQ) PostRecv(requests []RecvRequest) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, ErrClosed
	}
	if valid, invalid := checkRecvs(requests, s.segments); invalid != nil {
		return postBefore(s.backend.PostRecv, requests[:valid], invalid)
	}
	return s.backend.PostRecv(requests)
}

// SetLimit asks for one SRQLimitReached event when fewer than limit receives are
// left. The limit then goes back to 0, which asks for none.
func (s *SRQ) SetLimit(limit int) error {
	return s.users.during(func() error {
		if err := s.device.checkRange("the limit", limit, 0, s.depth); err != nil {
			return err
		}
		return offered(s.device.context().SetSRQLimit(s.backend, uint32(limit)))
	})
}

// Limit returns the limit that the device has now.
func (s *SRQ) Limit() (limit int, err error) {
	err = s.users.during(func() error {
		found, err := s.device.context().SRQLimit(s.backend)
		limit = int(found)
		return offered(err)
	})
	return limit, err
}

// Close destroys the queue. Its receives never complete.
func (s *SRQ) Close() error {
	if err := s.users.close(); err != nil {
		return err
	}
	defer s.parents.leave()
	s.device.events.remove(s.name)
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	return s.backend.Destroy()
}
