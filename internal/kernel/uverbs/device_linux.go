//go:build linux && (amd64 || arm64)

package uverbs

import (
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// deviceFile is a bare descriptor, since uverbs devices cannot be polled.
type deviceFile struct {
	name   string
	driver DriverID

	mu sync.RWMutex // keeps fd from being closed, and reused, under a command
	fd int          // -1 once closed, which the kernel answers with EBADF
}

func (system) OpenDevice(device DeviceInfo) (DeviceFile, error) {
	fd, _, err := openNode(device.Node, 0)
	if err != nil {
		return nil, err
	}
	return &deviceFile{name: device.Name, driver: device.Driver, fd: fd}, nil
}

// OnDescriptor sends commands through a descriptor that stays its owner's to close.
func OnDescriptor(fd int, device DeviceInfo) Device {
	return Device{&deviceFile{name: device.Name, driver: device.Driver, fd: fd}}
}

// ioctlFrame is the argument of one ioctl.
type ioctlFrame struct {
	header ioctlHeader
	attrs  [5]ioctlAttr
}

// A call is a command that is ready to run. Its attributes hold addresses as
// integers, which the runtime would neither keep alive nor move with a stack. So
// they point into buffers, which is on the heap, and which the call keeps alive.
type call struct {
	frame   ioctlFrame
	buffers []byte
}

func (d *deviceFile) newCall(cmd Command, request []byte, responseSize int, private Private) (c *call, response, privateResponse []byte) {
	c = &call{buffers: make([]byte, 0, len(request)+responseSize+len(private.Request)+len(private.Response))}
	header := &c.frame.header
	*header = ioctlHeader{Length: uint16(unsafe.Sizeof(*header)), DriverID: d.driver}
	switch cmd {
	case CmdGetContext:
		header.ObjectID, header.MethodID = objectDevice, methodGetContext
		response = c.addBuffer(attrCompVectors, responseSize)
	case CmdAllocAsyncEvent:
		header.ObjectID, header.MethodID = objectAsyncEvent, methodAllocAsyncEvent
		c.add(attrAsyncFD, 0, 0)
		response = Bytes(&c.frame.attrs[0].Data) // little-endian, so it starts with the descriptor
	default:
		header.ObjectID, header.MethodID = objectDevice, methodInvokeWrite
		c.add(attrWriteCmd, 8, uint64(cmd))
		c.addInput(attrCoreIn, request)
		response = c.addBuffer(attrCoreOut, responseSize)
	}
	c.addInput(attrDriverIn, private.Request)
	return c, response, c.addBuffer(attrDriverOut, len(private.Response))
}

func (c *call) add(id uint16, size int, data uint64) {
	header := &c.frame.header
	c.frame.attrs[header.NumAttrs] = ioctlAttr{AttrID: id, Len: uint16(size), Flags: attrMandatory, Data: data}
	header.NumAttrs++
	header.Length += uint16(unsafe.Sizeof(ioctlAttr{}))
}

func (c *call) addBuffer(id uint16, size int) []byte {
	start := len(c.buffers)
	c.buffers = c.buffers[:start+size]
	if size > 0 {
		c.add(id, size, Address(c.buffers[start:]))
	}
	return c.buffers[start:]
}

// addInput puts a small input in the attribute itself, as the kernel requires.
func (c *call) addInput(id uint16, input []byte) {
	var inline uint64
	if len(input) > 0 && len(input) == copy(Bytes(&inline), input) {
		c.add(id, len(input), inline)
	} else {
		copy(c.addBuffer(id, len(input)), input)
	}
}

func (d *deviceFile) run(c *call) error {
	defer runtime.KeepAlive(c)
	d.mu.RLock()
	defer d.mu.RUnlock()
	for {
		// Not RawSyscall: a command can sleep, and a doorbell can transmit.
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd), verbsIoctl, uintptr(unsafe.Pointer(&c.frame)))
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func (d *deviceFile) Command(cmd Command, request, response []byte, private Private) error {
	c, coreOut, driverOut := d.newCall(cmd, request, len(response), private)
	err := d.run(c)
	copy(response, coreOut)
	copy(private.Response, driverOut)
	return err
}

func (d *deviceFile) Prepare(cmd Command, request []byte, responseSize int) func() error {
	c, _, _ := d.newCall(cmd, request, responseSize, Private{})
	return func() error { return d.run(c) }
}

func (d *deviceFile) Map(offset uint64, size int) ([]byte, error) {
	return d.mmap(offset, size, unix.PROT_READ|unix.PROT_WRITE)
}

// MapRegisters does not ask to read, because drivers refuse that.
func (d *deviceFile) MapRegisters(offset uint64, size int) (Registers, error) {
	memory, err := d.mmap(offset, size, unix.PROT_WRITE)
	return Registers{Memory: memory}, err
}

func (d *deviceFile) mmap(offset uint64, size, protection int) ([]byte, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	memory, err := unix.Mmap(d.fd, int64(offset), size, protection, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}

func (d *deviceFile) Unmap(memory []byte) error {
	return system{}.Free(memory)
}

func (*deviceFile) Events(fd int32) (EventFile, error) {
	read := func(record []byte) error {
		_, err := unix.Read(int(fd), record)
		return err
	}
	return WatchEvents(int(fd), read, func() error { return unix.Close(int(fd)) })
}

func (d *deviceFile) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	fd := d.fd
	d.fd = -1
	return os.NewSyscallError("close", unix.Close(fd))
}
