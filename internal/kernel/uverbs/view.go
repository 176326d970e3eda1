package uverbs

import "unsafe"

// Bytes returns the memory of a kernel struct, which must hold no pointers.
func Bytes[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// View returns the kernel struct at the start of b, which must be aligned for
// it. Like any index out of range, a b that is too short panics.
func View[T any](b []byte) *T {
	var v *T
	_ = b[unsafe.Sizeof(*v):] // checks the length, and reads nothing that a device may be writing
	return (*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// Elements returns b as an array of kernel structs. Indexing that costs one
// bounds check, where slicing bytes costs several at every step.
func Elements[T any](b []byte) []T {
	var element T
	return unsafe.Slice(View[T](b), uintptr(len(b))/unsafe.Sizeof(element))
}

// Address returns where b starts. The result stays true only for memory that
// cannot move: pinned, or outside the Go heap.
func Address(b []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}
