// Package uverbs is the boundary with the Linux RDMA subsystem: the layouts of
// its commands, and the Kernel that takes them.
//
// Commands cross the boundary as bytes and hold no addresses of their own
// buffers, so a Kernel need not be a real one.
package uverbs

import (
	"errors"
	"io"
	"net/netip"
	"time"
)

// ErrUnsupported is what the system kernel says where this library has no RDMA.
var ErrUnsupported = errors.New("RDMA needs Linux on amd64 or arm64")

// A Kernel is one host's RDMA subsystem.
type Kernel interface {
	// Devices lists the devices that user space can open.
	Devices() ([]DeviceInfo, error)
	OpenDevice(DeviceInfo) (DeviceFile, error)
	OpenCM() (CMFile, error)
	// Addresses lists the host's IP addresses, link-local ones with their zones.
	Addresses() ([]netip.Addr, error)

	// Allocator gives memory that is gone once it is freed.
	Allocator
	// Adopt says that memory on the Go heap may be pinned, until forget is called.
	Adopt(memory []byte) (forget func())
	// MemlockLimit is how many bytes an unprivileged process may pin.
	MemlockLimit() uint64
}

// An Allocator gives zeroed, page-aligned memory that a device may pin.
type Allocator interface {
	Alloc(size int) ([]byte, error)
	Free([]byte) error
}

// DeviceInfo is what discovery learns about a device.
type DeviceInfo struct {
	Name   string
	Index  uint32 // how rdma_cm refers to the device
	GUID   uint64
	Node   string // its file in /dev/infiniband
	Driver DriverID
	ABI    int  // the version of the driver's own command data
	IWARP  bool // rather than InfiniBand or RoCE
	Real   bool // and not emulated, so that libibverbs can see it
}

// A GIDEntry is one of a port's addresses. An unused entry is all zero.
type GIDEntry struct {
	GID    [16]byte
	RoCEv2 bool
}

// Registers is a mapping of a device's doorbells. It must not be read.
type Registers struct {
	Memory []byte
	// OnStore is how an emulated device learns of stores. It is nil on a real one.
	OnStore func(offset int, stored []byte)
}

// Private is the part of a command that only the device's driver understands.
type Private struct {
	Request, Response []byte
}

// A DeviceFile is an open uverbs device. Any goroutine may use it.
type DeviceFile interface {
	// Command runs one command. It ignores the request's response address.
	// After a failure the responses may hold anything.
	Command(cmd Command, request, response []byte, private Private) error
	// Prepare returns a function that runs one command of the data path, again
	// and again, at the least cost. Its response is dropped.
	Prepare(cmd Command, request []byte, responseSize int) func() error
	// Map maps memory that a driver has announced, for reading and writing.
	Map(offset uint64, size int) ([]byte, error)
	// MapRegisters maps doorbells. Unmap takes their Memory.
	MapRegisters(offset uint64, size int) (Registers, error)
	Unmap([]byte) error
	// QueryGID returns an entry of a port's table of addresses.
	QueryGID(port uint8, index int) (GIDEntry, error)
	// QueryPKey returns an entry of a port's table of partitions.
	QueryPKey(port uint8, index int) (uint16, error)
	// Events takes over an event descriptor that a command has returned. A real
	// kernel's file is a ThreadFile.
	Events(fd int32) (EventFile, error)
	Close() error
}

// An EventFile gives one record for each Read. Close wakes a blocked Read.
type EventFile interface {
	io.ReadCloser
	SetReadDeadline(time.Time) error
}

// A ThreadFile can also be read with the calling thread blocked in the kernel. It has one reader at a time.
type ThreadFile interface {
	EventFile
	// ReadOnThread can give os.ErrDeadlineExceeded or ErrInterrupted.
	ReadOnThread(record []byte, limit time.Duration) error
	// Interrupt ends the present or the next such read.
	Interrupt()
}

// ErrInterrupted ends a ReadOnThread with no record.
var ErrInterrupted = errors.New("the wait was interrupted")

// A CMFile is an open rdma_cm device. Command and Migrate give EACCES unless the
// calling thread has the very credentials that opened the file.
type CMFile interface {
	// Command runs one command. Where the request has an address field, indirect
	// is the buffer that it stands for: the response, or an option's value.
	Command(cmd CMCommand, request, indirect []byte) error
	// Migrate moves an id and its unread events here from another file.
	Migrate(id CMID, from CMFile) error
	// Watch calls readable whenever there may be new events, and returns when
	// the file is closed. Close waits for readable, so it must not block.
	Watch(readable func())
	Close() error
}
