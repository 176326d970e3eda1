//go:build linux && amd64

package oracle

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var le = binary.LittleEndian

// The address of the fake kernel's one port, and that of a peer.
var (
	localGID = [16]byte{10: 0xff, 0xff, 192, 0, 2, 1}
	peerGID  = [16]byte{10: 0xff, 0xff, 192, 0, 2, 2}
)

// A fakeKernel serves one context, of ours or of the provider's. It does the
// generic half of each command, and leaves the driver's half to a family. The
// methods that neither side calls are left to the nil interfaces.
type fakeKernel struct {
	uverbs.DeviceFile
	*arena
	subject *subject
	family  emulator.Family
	context emulator.Context
	// plain, unless it is nil, takes the pages of registers by offset. They are
	// then ordinary memory, which nobody watches.
	plain map[uint64][]byte

	// objects are indexed by handle, which is also the number of a CQ or a QP.
	objects    []*object
	regions    []*region
	registered map[uint32]*registration    // by key
	doorbells  map[uint64]emulator.OnStore // by the page's offset in the file

	// seen is the outcome of the verb in progress, whose object is focus.
	seen  *outcome
	focus *object
}

func newFakeKernel(t testing.TB, s *subject) *fakeKernel {
	return &fakeKernel{
		arena: newArena(t), subject: s, family: s.NewFamily(), seen: &outcome{},
		objects: make([]*object, firstHandle), doorbells: map[uint64]emulator.OnStore{}, registered: map[uint32]*registration{},
	}
}

// firstHandle takes numbers past one byte, where their order starts to matter.
const firstHandle = 0x1f8

type objectKind string

const (
	pdObject  objectKind = "PD"
	cqObject  objectKind = "CQ"
	qpObject  objectKind = "QP"
	srqObject objectKind = "SRQ"
)

// An object is the kernel's side of a queue. It is also its emulator.Pinner.
type object struct {
	kernel *fakeKernel
	kind   objectKind
	handle uverbs.Handle
	shared int // how many regions it has had

	cq     emulator.CQ
	events int // sent and not yet read
	qp     emulator.QP
	srq    emulator.SRQ
}

func (k *fakeKernel) newObject(kind objectKind) *object {
	o := &object{kernel: k, kind: kind, handle: uverbs.Handle(len(k.objects))}
	k.objects = append(k.objects, o)
	return o
}

func (k *fakeKernel) newest() *object { return k.objects[len(k.objects)-1] }

type regionKind string

const (
	ringRegion   regionKind = "ring"
	recordRegion regionKind = "record"
	// A mappedRegion is the kernel's memory, such as a doorbell's recovery page.
	mappedRegion regionKind = "mapped page"
)

// A place says which memory of a queue a region is.
type place struct {
	Object objectKind
	Kind   regionKind
	// Index counts the object's regions, in the order of pinning and mapping.
	Index int
	// AtDoorbell is set for the view at the moment of a store to a register.
	AtDoorbell bool
}

// A region is memory that a process shares with the adapter.
type region struct {
	place
	owner  *object
	memory []byte
	// familys is the family's own copy of a mapped region, which is not in the arena.
	familys []byte
}

func (o *object) share(kind regionKind, memory, familys []byte) {
	o.kernel.regions = append(o.kernel.regions, &region{place{Object: o.kind, Kind: kind, Index: o.shared}, o, memory, familys})
	o.shared++
}

func (o *object) pin(kind regionKind, address uint64, size int) ([]byte, error) {
	memory, ok := o.kernel.find(address, size)
	if !ok {
		return nil, syscall.EFAULT
	}
	o.share(kind, memory, nil)
	return memory, nil
}

func (o *object) Pin(address uint64, size int) ([]byte, error) {
	return o.pin(ringRegion, address, size)
}

func (o *object) PinRecord(address uint64, size int) ([]byte, error) {
	return o.pin(recordRegion, address, size)
}

func (o *object) Unpin(memory []byte) {
	o.kernel.regions = slices.DeleteFunc(o.kernel.regions, func(r *region) bool { return &r.memory[0] == &memory[0] })
}

func (o *object) unpinAll() {
	o.kernel.regions = slices.DeleteFunc(o.kernel.regions, func(r *region) bool { return r.owner == o })
}

// mapPage returns memory for what the family keeps at an offset of the device
// file. That is nil for registers whose stores are to be watched.
func (k *fakeKernel) mapPage(offset uint64, size int) ([]byte, error) {
	if onStore, err := k.context.MapRegisters(offset, size); err == nil {
		k.doorbells[offset] = onStore
		if k.plain != nil {
			k.plain[offset], err = k.Alloc(size)
		}
		return k.plain[offset], err
	}
	familys, err := k.context.Map(offset, size)
	if err != nil {
		return nil, err
	}
	memory, err := k.Alloc(size)
	if err == nil {
		k.newest().share(mappedRegion, memory, familys)
	}
	return memory, err
}

func (k *fakeKernel) Map(offset uint64, size int) ([]byte, error) {
	registers, err := k.MapRegisters(offset, size)
	return registers.Memory, err
}

// MapRegisters takes a burst for the 8-byte stores that it is. The tests of
// package mmio show that by trapping them.
func (k *fakeKernel) MapRegisters(page uint64, size int) (uverbs.Registers, error) {
	memory, err := k.mapPage(page, size)
	if memory != nil || err != nil {
		return uverbs.Registers{Memory: memory}, err
	}
	memory, err = k.Alloc(size)
	return uverbs.Registers{Memory: memory, OnStore: func(offset int, stored []byte) {
		k.ringing()
		for word := range slices.Chunk(stored, 8) {
			var value uint64
			copy(uverbs.Bytes(&value), word)
			k.seen.Stores = append(k.seen.Stores, store{Page: page, Offset: offset, Width: len(word), Value: value})
			offset += len(word)
		}
	}}, err
}

func (k *fakeKernel) Unmap(memory []byte) error { return k.Free(memory) }

const gidCount = 16

func isRoCEv2(gidIndex int) bool { return gidIndex%2 == 0 }

func (k *fakeKernel) QueryGID(_ uint8, index int) (uverbs.GIDEntry, error) {
	return uverbs.GIDEntry{GID: localGID, RoCEv2: isRoCEv2(index)}, nil
}

// ringing notes what the adapter would find if it acted on a doorbell at once.
func (k *fakeKernel) ringing() {
	for _, r := range k.regions {
		if r.owner == k.focus {
			view := *r
			view.AtDoorbell, view.memory = true, bytes.Clone(r.memory)
			k.seen.AtDoorbells = append(k.seen.AtDoorbells, &view)
		}
	}
}

// deliver hands the adapter the stores of a finished verb, with bursts whole.
func (k *fakeKernel) deliver(stores []store) {
	for _, r := range k.regions {
		if r.owner == k.focus {
			copy(r.familys, r.memory)
		}
	}
	var burst []byte
	for i, s := range stores {
		burst = append(burst, uverbs.Bytes(&s.Value)[:s.Width]...)
		if i+1 == len(stores) || !s.continuedBy(stores[i+1]) {
			k.doorbells[s.Page](s.Offset+s.Width-len(burst), burst)
			burst = nil
		}
	}
}

func (k *fakeKernel) info() uverbs.DeviceInfo {
	model := k.family.Model()
	return uverbs.DeviceInfo{Name: model.Name, Driver: model.Driver, ABI: model.ABI, IWARP: k.subject.IWARP}
}

// The rest of uverbs.Kernel.

func (k *fakeKernel) Devices() ([]uverbs.DeviceInfo, error) {
	return []uverbs.DeviceInfo{k.info()}, nil
}
func (k *fakeKernel) OpenDevice(uverbs.DeviceInfo) (uverbs.DeviceFile, error) { return k, nil }
func (k *fakeKernel) OpenCM() (uverbs.CMFile, error)                          { return nil, syscall.ENOENT }
func (k *fakeKernel) Addresses() ([]netip.Addr, error)                        { return nil, nil }
func (*fakeKernel) Adopt([]byte) func()                                       { return func() {} }
func (k *fakeKernel) MemlockLimit() uint64                                    { return arenaSize }
