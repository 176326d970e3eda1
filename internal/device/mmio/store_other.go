//go:build !amd64 && !arm64

package mmio

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// No real device is opened on these architectures. An emulated one learns of a
// store from the page's hook, so the stores need only be free of data races.

func store32(register *byte, value uint32) {
	atomic.StoreUint32((*uint32)(unsafe.Pointer(register)), value)
}

func store64(register *byte, value uint64) {
	burstWords(register, (*byte)(unsafe.Pointer(&value)), WordSize)
}

func storeCombined32(register *byte, value uint32) { store32(register, value) }

func storeCombined64(register *byte, value uint64) { store64(register, value) }

func burstLines(registers, source *byte, size int) { burstWords(registers, source, size) }

func burstWords(registers, source *byte, size int) {
	to, from := unsafe.Slice(registers, size), unsafe.Slice(source, size)
	for offset := 0; offset < size; offset += 4 {
		store32(&to[offset], binary.NativeEndian.Uint32(from[offset:]))
	}
}
