//go:build linux && amd64

package bridge

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var le = binary.LittleEndian

// A kernel has one card. It serves package verbs as a uverbs.Kernel, and libibverbs
// through the preloaded library. Only one goroutine at a time runs commands.
type kernel struct {
	uverbs.Kernel
	card *card
	info uverbs.DeviceInfo
	// fault, if set, is asked before each open, command and mmap.
	fault func(step string) error

	// newest is the last file to have been given a context.
	newest *file
}

var lastIndex uint32

func newKernel(t testing.TB, c *card) *kernel {
	needProviders(t)
	if c.hasBackend {
		t.Setenv(driver.PreferenceVariable, string(driver.BridgeOnly))
	}
	current = &kernel{Kernel: uverbs.Host{}.Kernel(), card: c, info: c.info()}
	lastIndex++
	current.info.Index = lastIndex
	return current
}

func (k *kernel) open() (*verbs.Device, error) {
	return verbs.Host(uverbs.NewHost(k)).Open(k.info.Name)
}

func (k *kernel) step(name string) error {
	if k.fault == nil {
		return nil
	}
	return k.fault(name)
}

func (k *kernel) Devices() ([]uverbs.DeviceInfo, error) { return []uverbs.DeviceInfo{k.info}, nil }
func (*kernel) MemlockLimit() uint64                    { return math.MaxUint64 }
func (*kernel) Alloc(size int) ([]byte, error)          { return mapPages(size) }
func (*kernel) Free(memory []byte) error                { return unmapPages(memory) }

func (k *kernel) OpenDevice(uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	f, _, err := k.newFile()
	return f, err
}

func (k *kernel) openNode(node int) (int, error) {
	if cards[node] != k.card {
		return 0, syscall.ENXIO
	}
	if err := k.step("open"); err != nil {
		return 0, err
	}
	f, fd, err := k.newFile()
	byDescriptor[fd] = f
	return fd, err
}

func (k *kernel) newFile() (*file, int, error) {
	fd, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	return &file{
		DeviceFile: uverbs.OnDescriptor(fd, k.info).DeviceFile, kernel: k,
		objects: map[uverbs.Handle]*object{}, lastHandle: 0x1f8,
	}, fd, err
}

// A file is an open device. It has the real one's Events and Close.
type file struct {
	uverbs.DeviceFile
	kernel    *kernel
	context   emulator.Context
	events    eventQueue
	registers []uverbs.Registers

	objects    map[uverbs.Handle]*object
	lastHandle uverbs.Handle
	cq, qp     *object // the newest of each
}

// An object's handle is also its number.
type object struct {
	handle     uverbs.Handle
	userHandle uint64
	cq         emulator.CQ
	channel    eventQueue
	qp         emulator.QP
	modified   []uverbs.ModifyQPRequest

	completionEvents, asyncEvents uint32
}

func (f *file) newObject(userHandle uint64) *object {
	f.lastHandle++
	return &object{handle: f.lastHandle, userHandle: userHandle}
}

func (f *file) keep(o *object, err error) error {
	if err == nil {
		f.objects[o.handle] = o
	}
	return err
}

func (f *file) Map(offset uint64, size int) ([]byte, error) {
	if err := f.kernel.step(fmt.Sprintf("mmap of %#x", offset)); err != nil {
		return nil, err
	}
	onStore, err := f.context.MapRegisters(offset, size)
	if err != nil {
		if _, err := f.context.Map(offset, size); err != nil {
			return nil, err
		}
	}
	memory, err := mapPages(size)
	if onStore != nil {
		f.registers = append(f.registers, uverbs.Registers{Memory: memory, OnStore: onStore})
	}
	return memory, err
}

// MapRegisters gives plain memory, as the providers get.
func (f *file) MapRegisters(offset uint64, size int) (uverbs.Registers, error) {
	memory, err := f.Map(offset, size)
	return uverbs.Registers{Memory: memory}, err
}

func (*file) Unmap(memory []byte) error { return unmapPages(memory) }

// hearDoorbells tells the adapter the last store to each register, and clears it.
func (f *file) hearDoorbells() {
	for _, r := range f.registers {
		for offset := 0; offset < len(r.Memory); offset += 8 {
			if word := r.Memory[offset:][:8]; le.Uint64(word) != 0 {
				r.OnStore(offset, word)
				clear(word)
			}
		}
	}
}

// rings is the emulator.Pinner of memory in this process.
type rings struct{}

func (rings) Pin(address uint64, size int) ([]byte, error)       { return memoryAt(address, size), nil }
func (rings) PinRecord(address uint64, size int) ([]byte, error) { return memoryAt(address, size), nil }
func (rings) Unpin([]byte)                                       {}

// An eventQueue is one descriptor for both ends of a pipe, so the kernel keeps none of its own.
type eventQueue int32

func newEventQueue() (eventQueue, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", ends[0]), unix.O_RDWR|unix.O_CLOEXEC, 0)
	return eventQueue(fd), err
}

func (q eventQueue) add(record []byte) {
	if _, err := unix.Write(int(q), record); err != nil {
		panic(err)
	}
}

func (f *file) report(event verbs.EventType, element uint64) {
	f.events.add(uverbs.Bytes(&uverbs.AsyncEvent{Element: element, EventType: uint32(event)}))
}
