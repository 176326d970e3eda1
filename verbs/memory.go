package verbs

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A PD is a protection domain: its queue pairs, and their peers, can reach its
// memory and no other.
type PD struct {
	device  *Device
	backend driver.PD
	users   users
}

// AllocPD makes a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	pd := &PD{device: d}
	err := parents{&d.users}.adopt(func() (err error) {
		pd.backend, err = d.context().AllocPD()
		return err
	})
	if err != nil {
		return nil, err
	}
	return pd, nil
}

// Close frees the protection domain, and tries again to deregister the regions
// whose Close has failed.
func (pd *PD) Close() error {
	if err := pd.users.close(); err != nil {
		return err
	}
	defer pd.device.users.remove()
	var err error
	for _, mr := range pd.device.failedDeregs.take(pd) {
		err = errors.Join(err, mr.deregister())
	}
	return errors.Join(err, pd.device.context().DeallocPD(pd.backend.Handle))
}

// Access says what may be done to memory. The local device may always read it.
type Access uint32

// The rights of access.
const (
	// LocalWrite lets received messages, reads and atomics land in the memory.
	LocalWrite Access = 1 << 0
	// RemoteWrite lets a peer write to the memory. It implies LocalWrite.
	RemoteWrite Access = 1 << 1
	// RemoteRead lets a peer read the memory.
	RemoteRead Access = 1 << 2
	// RemoteAtomic lets a peer's atomics change the memory. It implies LocalWrite.
	RemoteAtomic Access = 1 << 3
)

func (a Access) check() error {
	if unknown := a &^ (LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic); unknown != 0 {
		return fmt.Errorf("%w: unknown rights of access %#x", ErrInvalid, unknown)
	}
	return nil
}

// An MR is a region of pinned memory that is registered with a device.
type MR struct {
	pd         *PD
	allocator  uverbs.Allocator
	memory     []byte
	registered uverbs.RegMRResponse
	users      users
	closed     atomic.Bool
}

// onHeap keeps the collector from reusing memory that a device can still write,
// even if the program has dropped the region and its device.
var onHeap sync.Map

// Alloc returns zeroed, registered memory from outside the Go heap. Its whole
// pages count against RLIMIT_MEMLOCK.
func (pd *PD) Alloc(size int, access Access) (*MR, error) {
	return pd.alloc(pd.device.kernel, size, access)
}

// AllocOnHeap is Alloc for memory that is handed to code which may keep it. Close
// unpins the memory, and the garbage collector frees it.
func (pd *PD) AllocOnHeap(size int, access Access) (*MR, error) {
	return pd.allocOnHeap(&heapMemory{kernel: pd.device.kernel}, size, access)
}

// RegisterOnHeap is AllocOnHeap for memory that the caller has. It may be in several regions
// at once. All of the pages that it touches are pinned.
func (pd *PD) RegisterOnHeap(memory []byte, access Access) (*MR, error) {
	return pd.allocOnHeap(&heapMemory{kernel: pd.device.kernel, bytes: memory}, len(memory), access)
}

func (pd *PD) allocOnHeap(memory *heapMemory, size int, access Access) (*MR, error) {
	mr, err := pd.alloc(memory, size, access)
	if err == nil {
		onHeap.Store(mr, nil)
	}
	return mr, err
}

// heapMemory is the allocator of one region. It makes the bytes unless it has them.
type heapMemory struct {
	kernel uverbs.Kernel
	bytes  []byte
	forget func()
}

func (m *heapMemory) Alloc(size int) ([]byte, error) {
	if m.bytes == nil {
		m.bytes = uverbs.NewPages(size)
	}
	m.forget = m.kernel.Adopt(m.bytes)
	return m.bytes[:size:size], nil
}

func (m *heapMemory) Free([]byte) error {
	m.forget()
	return nil
}

func (pd *PD) alloc(allocator uverbs.Allocator, size int, access Access) (*MR, error) {
	const maxSize = 1<<31 - 1 // so that any part of it is a valid Segment
	if size <= 0 || size > maxSize {
		return nil, fmt.Errorf("%w: a region of %d bytes; the range is 1 to %d", ErrInvalid, size, maxSize)
	}
	if err := access.check(); err != nil {
		return nil, err
	}
	if access&(RemoteWrite|RemoteAtomic) != 0 {
		access |= LocalWrite
	}
	mr := &MR{pd: pd, allocator: allocator}
	if err := (parents{&pd.users}).adopt(func() error { return mr.register(size, access) }); err != nil {
		return nil, err
	}
	return mr, nil
}

func (mr *MR) register(size int, access Access) (err error) {
	device := mr.pd.device
	if mr.memory, err = mr.allocator.Alloc(size); err != nil {
		return err
	}
	start := uverbs.Address(mr.memory)
	mr.registered, err = device.context().RegMR(uverbs.RegMRRequest{
		Start: start, HcaVA: start, Length: uint64(size), PDHandle: mr.pd.backend.Handle, AccessFlags: uint32(access),
	})
	if err == nil {
		return nil
	}
	return errors.Join(pinError(err), mr.allocator.Free(mr.memory))
}

// Bytes returns the region's memory, or nil after Close. Close unmaps what Alloc
// gave, so a slice of that must not be kept.
func (mr *MR) Bytes() []byte {
	if mr.closed.Load() {
		return nil
	}
	return mr.memory
}

// Segment describes Bytes()[offset:offset+length] for a request. The device
// fails a request whose segment is not inside the region.
func (mr *MR) Segment(offset, length int) Segment {
	return Segment{Address: mr.address(offset), Length: uint32(length), Key: LocalKey(mr.registered.Lkey)}
}

// Remote describes the place at offset for a peer.
func (mr *MR) Remote(offset int) Remote {
	return Remote{Address: mr.address(offset), Key: RemoteKey(mr.registered.Rkey)}
}

func (mr *MR) address(offset int) uint64 {
	return uverbs.Address(mr.memory) + uint64(offset)
}

// Close revokes the region's keys and frees its memory. If the kernel refuses, the
// keys may work, and the memory stays, until the PD or else the device is closed.
func (mr *MR) Close() error {
	if err := mr.users.close(); err != nil {
		return err
	}
	defer mr.pd.users.remove()
	mr.closed.Store(true)
	return mr.deregister()
}

func (mr *MR) deregister() error {
	device := mr.pd.device
	if err := device.context().DeregMR(mr.registered.MRHandle); err != nil {
		device.failedDeregs.add(mr)
		return err
	}
	return mr.free()
}

func (mr *MR) free() error {
	onHeap.Delete(mr)
	return mr.allocator.Free(mr.memory)
}
