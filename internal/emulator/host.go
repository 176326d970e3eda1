package emulator

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Each host has one device, which has one port.
const (
	deviceIndex = 1
	onlyPort    = 1
)

// defaultMemlockLimit is what Linux gives a process that has no privileges.
const defaultMemlockLimit = 8 << 20

// A Host is one machine's kernel and adapter, as one process sees them.
type Host struct {
	fabric  *Fabric
	family  Family
	model   Model
	address netip.Addr
	port    port

	dead       bool
	refusals   map[uverbs.Command]error
	cmRefusals map[uverbs.CMCommand]error
	memory     memory
	mappings   int

	interceptor   interceptor[uverbs.Command]
	cmInterceptor interceptor[uverbs.CMCommand]

	largestInline int

	files   map[*deviceFile]struct{}
	pds     table[*pd]
	regions table[*region] // by key
	cqs     table[*cq]
	qps     table[*qp]
	srqs    table[*srq]

	ids   table[*cmID]
	ports table[*cmID]

	staleRequests int
	unprivileged  bool
}

var _ uverbs.Kernel = (*Host)(nil)

func newHost(fabric *Fabric, family Family, address netip.Addr) *Host {
	return &Host{
		fabric:     fabric,
		family:     family,
		model:      family.Model(),
		address:    address,
		port:       ethernetPort(address, family.Model()),
		refusals:   map[uverbs.Command]error{},
		cmRefusals: map[uverbs.CMCommand]error{},
		memory:     memory{limit: defaultMemlockLimit},
		files:      map[*deviceFile]struct{}{},
		// The ranges start apart, so that one kind of number never passes for another.
		pds:     newTable[*pd](0x10, 1<<16),
		cqs:     newTable[*cq](0x80, 1<<16),
		srqs:    newTable[*srq](0x140, 1<<16),
		qps:     newTable[*qp](0x200, 1<<15),
		regions: newTable[*region](0x1000, 1<<24),
		ids:     newTable[*cmID](1, 1<<24),
		ports:   newTable[*cmID](32768, 61000),
	}
}

// Devices implements uverbs.Kernel.
func (h *Host) Devices() ([]uverbs.DeviceInfo, error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	if h.dead {
		return nil, nil
	}
	address := h.address.As16()
	return []uverbs.DeviceInfo{{
		Name:   h.model.Name,
		Index:  deviceIndex,
		GUID:   binary.BigEndian.Uint64(address[8:]),
		Node:   "uverbs0",
		Driver: h.model.Driver,
		ABI:    h.model.ABI,
		IWARP:  h.model.IWARP,
	}}, nil
}

// OpenDevice implements uverbs.Kernel.
func (h *Host) OpenDevice(uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	if h.dead {
		return nil, syscall.ENODEV
	}
	file := newDeviceFile(h)
	h.files[file] = struct{}{}
	return file, nil
}

// Addresses implements uverbs.Kernel.
func (h *Host) Addresses() ([]netip.Addr, error) { return []netip.Addr{h.address}, nil }

// SetInlineLimit sets the most inline data that a new queue pair may ask for.
// The family's own limit holds too.
func (h *Host) SetInlineLimit(bytes uint32) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.model.Inline = min(h.family.Model().Inline, bytes)
}

// Refuse has a command fail with err from now on. A nil err ends that.
func (h *Host) Refuse(cmd uverbs.Command, err error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.refusals[cmd] = err
}

// RefuseCM is Refuse for a command of rdma_cm.
func (h *Host) RefuseCM(cmd uverbs.CMCommand, err error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.cmRefusals[cmd] = err
}

// RejectAsStale has the host reject the next count requests for a connection, as
// if it remembered their queue pairs' numbers from before a dialler's restart.
func (h *Host) RejectAsStale(count int) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.staleRequests = count
}

// Kill takes the host off the fabric for good. Its peers are not told. Its own
// process is told that the device is gone, and can still free what it has.
func (h *Host) Kill() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.kill()
}

func (h *Host) kill() {
	if h.dead {
		return
	}
	h.dead = true
	delete(h.fabric.lids.entries, uint32(h.port.lid>>pathBits))
	for _, id := range h.ids.entries {
		id.end(uverbs.CMDeviceRemoval, 0, nil)
	}
	for _, q := range h.qps.entries {
		q.fail()
		q.alarm.stop()
	}
	for file := range h.files {
		file.raise(eventDeviceFatal, 0)
		for _, events := range file.events {
			events.hangUp()
		}
	}
}

// LargestInline returns the most inline data that one descriptor has held.
func (h *Host) LargestInline() int {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.largestInline
}

// A Sending is how a queue pair has been told to send.
type Sending struct{ TrafficClass, AckTimeout uint8 }

// Sendings has an entry for each of the host's queue pairs, in no order.
func (h *Host) Sendings() (list []Sending) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for _, q := range h.qps.entries {
		list = append(list, Sending{q.dest.TrafficClass, q.ackTimeout})
	}
	return list
}

// Usage is what a host's process holds.
type Usage struct {
	PinnedBytes uint64
	// Allocations are those of Alloc, and mappings.
	Allocations int
	// Objects are device files, PDs, regions, queues and the ids of rdma_cm.
	Objects int
}

// Usage returns what the host's process holds now.
func (h *Host) Usage() Usage {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	usage := Usage{PinnedBytes: h.memory.pinned, Allocations: len(h.memory.blocks) + h.mappings, Objects: len(h.files) + len(h.ids.entries)}
	for file := range h.files {
		usage.Objects += len(file.objects)
	}
	return usage
}
