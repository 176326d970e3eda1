package verbs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A Device is an open RDMA device.
type Device struct {
	info   DeviceInfo
	found  uverbs.DeviceInfo
	limits Limits
	kernel uverbs.Kernel
	// driven changes at most once, while the device has no objects: see SelfTest.
	driven atomic.Pointer[driven]
	events *eventRouter
	users  users
	// failedDeregs keeps memory that the device may still reach.
	failedDeregs failedDeregs
	ports        []portCache

	// CQs take the completion vectors in turn, so that their interrupts go to
	// different CPUs. The first is random, or all processes would share it.
	vectors    uint32
	lastVector atomic.Uint32
}

// Limits are the most that a device offers.
type Limits struct {
	Ports      int
	QueuePairs int
	QueueDepth int
	Segments   int
	CQEntries  int
	// SRQDepth and SRQSegments are 0 on a device with no shared receive queues.
	SRQDepth, SRQSegments int
	// ReadsIssued bounds SendAttr.Reads, and ReadsServed RecvAttr.Reads.
	ReadsIssued, ReadsServed int
	// Atomics says whether the device has compare-swap and fetch-add.
	Atomics bool
}

// openDevice takes the first back end that can open the device.
func openDevice(kernel uverbs.Kernel, info uverbs.DeviceInfo, options []Option) (*Device, error) {
	backends, failures := candidates(info)
	for _, backend := range backends {
		d, err := openWith(backend, kernel, info, options)
		if _, ofNode := errors.AsType[*fs.PathError](err); err == nil || ofNode {
			return d, err
		}
		failures = withSecond(failures, backend, err)
	}
	return nil, failures
}

func openWith(backend driver.Backend, kernel uverbs.Kernel, info uverbs.DeviceInfo, options []Option) (*Device, error) {
	d := &Device{info: describe(info), found: info, kernel: kernel, events: newEventRouter()}
	first, err := d.drive(backend, options)
	if err != nil {
		return nil, err
	}
	d.driven.Store(first)
	d.vectors = max(first.context.Vectors(), 1)
	d.lastVector.Store(rand.Uint32N(d.vectors))

	limits, err := first.context.QueryDevice()
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.limits = Limits{
		Ports:       int(limits.PhysPortCnt),
		QueuePairs:  int(limits.MaxQP),
		QueueDepth:  int(limits.MaxQPWR),
		Segments:    int(limits.MaxSGE),
		CQEntries:   int(limits.MaxCQE),
		SRQDepth:    int(limits.MaxSRQWR),
		SRQSegments: int(limits.MaxSRQSGE),
		ReadsIssued: int(limits.MaxQPInitRdAtom),
		ReadsServed: int(limits.MaxQPRdAtom),
		Atomics:     limits.AtomicCap != 0,
	}
	d.ports = make([]portCache, d.limits.Ports)
	return d, nil
}

func (d *Device) context() driver.Context { return d.driven.Load().context }

// Backend names the package that drives the device, such as "mlx5" or "ibverbs".
func (d *Device) Backend() string { return d.driven.Load().backend.Name }

// IsSoftware reports whether the device is the kernel's own threads, as Soft-RoCE is.
func (d *Device) IsSoftware() bool { return d.driven.Load().backend.Software }

func (d *Device) nextVector() uint32 { return d.lastVector.Add(1) % d.vectors }

// Info identifies the device.
func (d *Device) Info() DeviceInfo { return d.info }

// Limits returns the device's limits.
func (d *Device) Limits() Limits { return d.limits }

// checkPath returns the link that a sound path starts on.
func (d *Device) checkPath(path Path) (PortInfo, error) {
	if err := d.checkRange("Path.Port", int(path.Port), 1, d.limits.Ports); err != nil {
		return PortInfo{}, err
	}
	link, err := d.link(path.Port)
	if err != nil {
		return link, err
	}
	return link, path.checkOn(link)
}

func (d *Device) owns(cq *CQ) bool { return cq != nil && cq.device == d }

func (d *Device) checkRange(name string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%w: %s is %d; the range on %s is %d to %d", ErrInvalid, name, value, d.info.Name, least, most)
	}
	return nil
}

// ringError explains the failure of a command that may have had to pin a ring.
// With no limit on locked memory, ENOMEM is about some other resource.
func (d *Device) ringError(err error) error {
	if err == nil || d.kernel.MemlockLimit() == math.MaxUint64 {
		return offered(err)
	}
	return pinError(offered(err))
}

// Close closes the device.
func (d *Device) Close() error {
	if err := d.users.close(); err != nil {
		return err
	}
	return errors.Join(d.driven.Load().close(), d.failedDeregs.free())
}
