package emulator

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A deviceFile is an open uverbs device, and owns what was made through it.
type deviceFile struct {
	host    *Host
	device  *device
	context Context // nil before GET_CONTEXT
	closed  bool
	// disassociated says that the device has gone, with its host or alone.
	disassociated bool

	objects     map[uverbs.Handle]object
	lastHandle  uverbs.Handle
	events      []*eventFile // by descriptor
	async       *eventFile   // nil before ASYNC_EVENT_ALLOC
	mappings    map[uint64]*mapping
	recordPages map[uint64]*recordPage
}

// An object is what a handle names.
type object interface {
	inUse() bool
	destroy()
}

// users counts the objects that stand on one.
type users int

func (u users) inUse() bool { return u > 0 }

// A mapping is found by its address. Shared memory can be mapped more than once.
type mapping struct{ count int }

// firstFD is the descriptor of a file's first event file.
const firstFD = 3

func newDeviceFile(d *device) *deviceFile {
	return &deviceFile{
		host:        d.host,
		device:      d,
		objects:     map[uverbs.Handle]object{},
		mappings:    map[uint64]*mapping{},
		recordPages: map[uint64]*recordPage{},
	}
}

func (f *deviceFile) lock() (unlock func()) {
	f.host.fabric.mu.Lock()
	return f.host.fabric.mu.Unlock
}

// usable says why the file takes no command, if it does not.
func (f *deviceFile) usable() error {
	switch {
	case f.closed:
		return syscall.EBADF
	case f.disassociated:
		return syscall.EIO
	case f.context == nil:
		return syscall.EINVAL
	}
	return nil
}

func (f *deviceFile) add(o object) uverbs.Handle {
	f.lastHandle++
	f.objects[f.lastHandle] = o
	return f.lastHandle
}

// find gives EINVAL, as Linux does, for a handle of no object or of another kind.
func find[T object](f *deviceFile, handle uverbs.Handle) (T, error) {
	o, ok := f.objects[handle].(T)
	if !ok {
		return o, syscall.EINVAL
	}
	return o, nil
}

func remove[T object](f *deviceFile, handle uverbs.Handle) error {
	o, err := find[T](f, handle)
	if err != nil {
		return err
	}
	if o.inUse() {
		return syscall.EBUSY
	}
	delete(f.objects, handle)
	o.destroy()
	return nil
}

func (f *deviceFile) newEventFD() int32 {
	// As with real descriptors, the lowest free one is used.
	at := slices.IndexFunc(f.events, (*eventFile).isClosed)
	if at < 0 {
		at = len(f.events)
		f.events = append(f.events, nil)
	}
	f.events[at] = newEventFile()
	return int32(firstFD + at)
}

func (f *deviceFile) eventFile(fd int32) (*eventFile, error) {
	if fd < firstFD || int(fd-firstFD) >= len(f.events) {
		return nil, syscall.EBADF
	}
	return f.events[fd-firstFD], nil
}

func (f *deviceFile) Events(fd int32) (uverbs.EventFile, error) {
	defer f.lock()()
	events, err := f.eventFile(fd)
	if err != nil {
		return nil, err
	}
	return events, nil
}

func (f *deviceFile) raise(event eventType, userHandle uint64) {
	if f.async != nil {
		f.async.add(uverbs.Bytes(&uverbs.AsyncEvent{Element: userHandle, EventType: uint32(event)}))
	}
}

func (f *deviceFile) Prepare(cmd uverbs.Command, request []byte, responseSize int) func() error {
	request = slices.Clone(request)
	return func() error { return f.Command(cmd, request, make([]byte, responseSize), uverbs.Private{}) }
}

func (f *deviceFile) Map(offset uint64, size int) ([]byte, error) {
	defer f.lock()()
	if err := f.usable(); err != nil {
		return nil, err
	}
	memory, err := f.context.Map(offset, size)
	if err != nil {
		return nil, err
	}
	f.noteMapped(memory)
	return memory, nil
}

func (f *deviceFile) MapRegisters(offset uint64, size int) (uverbs.Registers, error) {
	defer f.lock()()
	if err := f.usable(); err != nil {
		return uverbs.Registers{}, err
	}
	onStore, err := f.context.MapRegisters(offset, size)
	if err != nil {
		return uverbs.Registers{}, err
	}
	memory := uverbs.NewPages(size)
	mapped := f.noteMapped(memory)
	return uverbs.Registers{Memory: memory, OnStore: func(offset int, stored []byte) {
		begun := time.Now()
		f.host.fabric.mu.Lock()
		defer f.host.fabric.mu.Unlock()
		if report := f.host.storeTimer; report != nil {
			defer func() { report(time.Since(begun)) }()
		}
		if mapped.count == 0 {
			// Linux would end the process too, and a test must not pass over it.
			panic("emulator: a store to registers that are no longer mapped")
		}
		if !f.closed {
			onStore(offset, stored)
		}
	}}, nil
}

func (f *deviceFile) noteMapped(memory []byte) *mapping {
	address := uverbs.Address(memory)
	if f.mappings[address] == nil {
		f.mappings[address] = &mapping{}
	}
	f.mappings[address].count++
	f.host.mappings++
	return f.mappings[address]
}

func (f *deviceFile) Unmap(memory []byte) error {
	defer f.lock()()
	mapped := f.mappings[uverbs.Address(memory)]
	if mapped == nil {
		return syscall.EINVAL
	}
	f.host.mappings--
	if mapped.count--; mapped.count == 0 {
		delete(f.mappings, uverbs.Address(memory))
	}
	return nil
}

func (f *deviceFile) Close() error {
	defer f.lock()()
	if f.closed {
		return syscall.EBADF
	}
	f.closed = true
	// An object is younger than those that it stands on.
	for _, handle := range slices.Backward(slices.Sorted(maps.Keys(f.objects))) {
		f.objects[handle].destroy()
	}
	clear(f.objects)
	for _, events := range f.events {
		events.hangUp()
	}
	if f.context != nil {
		f.context.Close()
	}
	delete(f.host.files, f)
	return nil
}
