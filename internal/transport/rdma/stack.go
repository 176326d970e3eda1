package rdma

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// rescanEvery is how often we look for devices that have come or gone. Events
// will not do: an idle device sends none, and Soft-RoCE's removal waits, in
// silence, for us to close it.
const rescanEvery = 2 * time.Second

// ampleMemlock has room for further CQs. Below it, they would take that of peers.
const ampleMemlock = 64 << 20

// A stack is a connection manager and the CQs of its devices.
type stack struct {
	*cm.Manager
	host     verbs.Host
	openings openings

	mu     sync.Mutex
	pools  map[*verbs.Device]*qpstream.Pool // nil once closed
	rescan *time.Timer
	// portEvents counts those of each device that has been asked about.
	portEvents map[*verbs.Device]*atomic.Uint64
}

func openStack(host verbs.Host) (*stack, error) {
	manager, err := cm.Open(host)
	if err != nil {
		return nil, err
	}
	s := &stack{Manager: manager, host: host, pools: map[*verbs.Device]*qpstream.Pool{}, portEvents: map[*verbs.Device]*atomic.Uint64{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rescan = time.AfterFunc(rescanEvery, s.letGoOfRemovedDevices)
	return s, nil
}

// poolOf returns the device that a connection runs on, and its CQs.
func (s *stack) poolOf(conn *cm.Conn, family Family) (*verbs.Device, *qpstream.Pool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	device, err := conn.Device()
	if err == nil {
		err = family.require(device.Info())
	}
	if err != nil {
		return nil, nil, err
	}
	if s.pools[device] == nil {
		scale := family.requests()
		cqs := poller.NewPool(device.Limits().CQEntries/scale, func(entries int) (poller.CQ, error) {
			return device.CreateCQ(entries * scale)
		})
		if device.IsSoftware() {
			cqs.ForSoftware()
		}
		if s.host.MemlockLimit() >= ampleMemlock {
			cqs.Spread()
		}
		s.pools[device] = qpstream.NewPool(cqs)
	}
	return device, s.pools[device], nil
}

// portVersion changes whenever the state or the addresses of a device's ports do.
func (s *stack) portVersion(device *verbs.Device) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.portEvents[device]
	if events == nil {
		events = new(atomic.Uint64)
		s.portEvents[device] = events
		device.Watch(func(verbs.Event) { events.Add(1) }) // until the device is closed
	}
	return events.Load()
}

// reclaim reports whether any stream, on any device, is giving memory back.
func (s *stack) reclaim() (some bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pool := range s.pools {
		some = pool.Reclaim() || some
	}
	return some
}

// letGoOfRemovedDevices takes another round for a device that is still in use.
func (s *stack) letGoOfRemovedDevices() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pools == nil {
		return
	}
	for _, device := range s.Removed() {
		if pool := s.pools[device]; pool == nil || pool.Retire(cm.ErrDeviceRemoved) {
			delete(s.pools, device)
			delete(s.portEvents, device)
			_ = s.CloseDevice(device)
		}
	}
	s.rescan.Reset(rescanEvery)
}

// close drops errors: only a failed device refuses, and closing its descriptor
// frees everything.
func (s *stack) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rescan.Stop()
	for _, pool := range s.pools {
		_ = pool.Close()
	}
	s.pools = nil
	_ = s.Close()
}
