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
	driver DriverID

	mu sync.RWMutex // keeps fd from being closed, and reused, under a command
	fd int          // -1 once closed, which the kernel answers with EBADF
}

func (system) OpenDevice(device DeviceInfo) (DeviceFile, error) {
	fd, _, err := openNode(device.Node, 0)
	if err != nil {
		return nil, err
	}
	return &deviceFile{driver: device.Driver, fd: fd}, nil
}

// ioctlFrame is the argument of one ioctl.
type ioctlFrame struct {
	header ioctlHeader
	attrs  [5]ioctlAttr

	// Attributes hold addresses as integers, which the runtime would neither
	// keep alive nor move with a stack.
	pinner runtime.Pinner
}

func (f *ioctlFrame) add(id uint16, size int, data uint64) {
	f.attrs[f.header.NumAttrs] = ioctlAttr{AttrID: id, Len: uint16(size), Flags: attrMandatory, Data: data}
	f.header.NumAttrs++
	f.header.Length += uint16(unsafe.Sizeof(ioctlAttr{}))
}

func (f *ioctlFrame) addByAddress(id uint16, buffer []byte) {
	if len(buffer) > 0 {
		f.pinner.Pin(&buffer[0])
		f.add(id, len(buffer), Address(buffer))
	}
}

func (f *ioctlFrame) addInput(id uint16, input []byte) {
	var inline uint64
	if len(input) > 0 && len(input) == copy(Bytes(&inline), input) {
		f.add(id, len(input), inline)
	} else {
		f.addByAddress(id, input)
	}
}

func (d *deviceFile) Command(cmd Command, request, response []byte, private Private) error {
	frame := ioctlFrame{header: ioctlHeader{
		Length:   uint16(unsafe.Sizeof(ioctlHeader{})),
		ObjectID: objectDevice,
		MethodID: methodInvokeWrite,
		DriverID: d.driver,
	}}
	defer frame.pinner.Unpin()
	frame.add(attrWriteCmd, 8, uint64(cmd))
	frame.addInput(attrCoreIn, request)
	frame.addByAddress(attrCoreOut, response)
	frame.addInput(attrDriverIn, private.Request)
	frame.addByAddress(attrDriverOut, private.Response)

	d.mu.RLock()
	defer d.mu.RUnlock()
	for {
		// Not RawSyscall: a command can sleep, and a doorbell can transmit.
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd), verbsIoctl, uintptr(unsafe.Pointer(&frame.header)))
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func (d *deviceFile) Map(offset uint64, size int) ([]byte, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	memory, err := unix.Mmap(d.fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}

func (d *deviceFile) Unmap(memory []byte) error {
	return system{}.Free(memory)
}

func (d *deviceFile) Events(fd int32) (EventFile, error) {
	// os.NewFile hands a descriptor to Go's poller only if it does not block.
	if err := unix.SetNonblock(int(fd), true); err != nil {
		_ = unix.Close(int(fd))
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), "RDMA events"), nil
}

func (d *deviceFile) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	fd := d.fd
	d.fd = -1
	return os.NewSyscallError("close", unix.Close(fd))
}
