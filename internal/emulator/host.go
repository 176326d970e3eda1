package emulator

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// defaultMemlockLimit is what Linux gives a process that has no privileges.
const defaultMemlockLimit = 8 << 20

// A Host is one machine's kernel and adapters, as one process sees them.
type Host struct {
	// TCP is the rest of that kernel, or nil. It is set before the host is used.
	TCP interface{ Stop() (resume func()) }

	fabric    *Fabric
	devices   []*device
	lastIndex uint32

	// dead is the process, and off the whole machine.
	dead, off  bool
	stopped    bool
	refusals   map[uverbs.Command]error
	cmRefusals map[uverbs.CMCommand]error
	memory     memory
	mappings   int

	interceptor   interceptor[uverbs.Command]
	storeTimer    func(time.Duration)
	cmInterceptor interceptor[uverbs.CMCommand]

	largestInline int
	requests      int

	files map[*deviceFile]struct{}

	ids   table[*cmID]
	ports table[[]*cmID] // several ids can have a port, on an address each

	staleRequests int
	claimed       netip.Addr
	unprivileged  bool
}

var _ uverbs.Kernel = (*Host)(nil)

var errKilled = errors.New("the host has been killed")

func newHost(fabric *Fabric) *Host {
	return &Host{
		fabric:     fabric,
		refusals:   map[uverbs.Command]error{},
		cmRefusals: map[uverbs.CMCommand]error{},
		memory:     memory{limit: defaultMemlockLimit},
		files:      map[*deviceFile]struct{}{},
		ids:        newTable[*cmID](1, 1<<24),
		ports:      newTable[[]*cmID](32768, 61000),
	}
}

// Devices implements uverbs.Kernel.
func (h *Host) Devices() (list []uverbs.DeviceInfo, _ error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	if h.dead {
		return nil, nil
	}
	for _, d := range h.devices {
		if !d.removed {
			list = append(list, d.info)
		}
	}
	return list, nil
}

// OpenDevice implements uverbs.Kernel.
func (h *Host) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	at := slices.IndexFunc(h.devices, func(d *device) bool { return d.info.Node == info.Node && !d.removed })
	if h.dead || at < 0 {
		return nil, syscall.ENODEV
	}
	file := newDeviceFile(h.devices[at])
	h.files[file] = struct{}{}
	return file, nil
}

// Addresses implements uverbs.Kernel.
func (h *Host) Addresses() ([]netip.Addr, error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.addresses(), nil
}

// qps yields the queue pairs of all devices.
func (h *Host) qps(yield func(*qp) bool) {
	for _, d := range h.devices {
		for _, q := range d.qps.entries {
			if !yield(q) {
				return
			}
		}
	}
}

// SetInlineLimit sets the most inline data that a new queue pair may ask of the devices
// that the host has. Each family's own limit holds too.
func (h *Host) SetInlineLimit(bytes uint32) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for _, d := range h.devices {
		d.model.Inline = min(d.family.Model().Inline, bytes)
	}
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

// ClaimAddress has the host's later requests name a source address that is not its own.
func (h *Host) ClaimAddress(address netip.Addr) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.claimed = address
}

// Kill takes the host off the fabric for good. Its peers are not told. Its own
// process is told that the device is gone, and can still free what it has.
func (h *Host) Kill() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.powerOff()
}

func (h *Host) powerOff() {
	h.off = true
	h.endProcess()
}

// KillProcess is Kill, but the kernel stays: it disconnects the process's queue pairs, and
// rejects later requests.
func (h *Host) KillProcess() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.endProcess()
}

func (h *Host) endProcess() {
	if h.dead {
		return
	}
	h.dead = true
	h.resume()
	for _, id := range h.ids.entries {
		if id.state != cmEnded {
			id.report(uverbs.CMDeviceRemoval, 0, nil)
			id.hangUp()
		}
	}
	for _, d := range h.devices {
		delete(h.fabric.lids.entries, uint32(d.port.lid>>pathBits))
		d.disassociate()
	}
}

// Stop has the host's process hear nothing from its peers: no receive's completion, no event of
// rdma_cm, and nothing over TCP. Its kernel and adapters go on. So do its timers, unlike those of
// a process that is really stopped, and therefore it still gets the completions of its sends.
func (h *Host) Stop() (resume func()) {
	resumeTCP := func() {}
	if h.TCP != nil {
		resumeTCP = h.TCP.Stop()
	}
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.stopped = true
	return func() {
		defer resumeTCP()
		h.fabric.mu.Lock()
		defer h.fabric.mu.Unlock()
		h.resume()
	}
}

func (h *Host) resume() {
	h.stopped = false
	for _, d := range h.devices {
		for _, q := range d.cqs.entries {
			for _, c := range q.held {
				q.write(c)
			}
			q.held = nil
		}
	}
	for _, id := range h.ids.entries {
		if len(id.file.events) > 0 {
			id.file.wake()
		}
	}
}

// Requests returns how many have been posted to the host's send queues.
func (h *Host) Requests() int {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.requests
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
	for q := range h.qps {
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
