package trace

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"structs"
	"unsafe"
)

// A record is what every program writes to the ring. What a probe does not fill
// is zero. The fields are exported for encoding/binary, and leave no padding.
type record struct {
	_     structs.HostLayout
	Time  uint64 // CLOCK_MONOTONIC
	Lost  uint64 // how many the ring has dropped so far
	Probe uint32 // an index of probes
	// Thread is whoever ran the probe, and seldom the owner.
	Thread uint32

	// ID is the kernel's address of an rdma_cm id, which is its identity until it
	// is closed. No address leaves this package.
	ID uint64
	// LowerID is the address of an ib_cm id, and LowerOfID that of the one which
	// ID points back to. If they differ, ID and all that was read through it is junk.
	LowerID, LowerOfID uint64
	Service            [8]byte // big-endian
	PeerGID            [16]byte
	PathType           uint32

	PID      uint32
	Internal uint32 // the id is a wildcard listener's part on one device
	QP       uint32
	Kind     uint32 // of a connection manager's or device's event
	Status   int32

	Local, Remote sockaddr
	Process       [16]byte
	KernelOwner   [32]byte
	Device        [64]byte
	DataLength    uint8
	Data          [255]byte
}

// layout is there to have its fields' addresses taken.
var layout record

// A slot is where a field lies in a record.
type slot struct{ offset, size int32 }

// slotOf takes the address of a field of layout.
func slotOf[T any](field *T) slot {
	return slot{int32(uintptr(unsafe.Pointer(field)) - uintptr(unsafe.Pointer(&layout))), int32(unsafe.Sizeof(*field))}
}

// A sockaddr has room for Linux's sockaddr_in6.
type sockaddr [28]byte

func (s sockaddr) addrPort() netip.AddrPort {
	const inet, inet6 = 2, 10
	port := binary.BigEndian.Uint16(s[2:])
	switch binary.NativeEndian.Uint16(s[:]) {
	case inet:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), port)
	case inet6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])).Unmap(), port)
	}
	return netip.AddrPort{}
}

func cString(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}
