//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// This file has all of the package's unsafe code.

// A function is the address of one in C that takes up to three words, and returns an int.
// The data path calls these, since purego's typed functions allocate.
type function uintptr

// A call holds a function's arguments. They are numbers, or addresses of C's memory.
type call struct {
	function
	args [3]uintptr
}

// run enters C as purego and cgo do. purego.SyscallN would first copy room for 32 arguments
// three times, which costs more than a post and a poll themselves.
func (c *call) run() int32 { return cgocall(enterAddress, unsafe.Pointer(c)) }

// The runtime promises to keep this entry point, for purego among others.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(f function, argument unsafe.Pointer) int32

// enterAddress is set in assembly.
var enterAddress function

func addressOf[T any](inC *T) uintptr { return uintptr(unsafe.Pointer(inC)) }

// objectAt is for an address that C has given.
func objectAt[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// calloc returns zeroed memory of C's. What a provider reads or writes on the data path is
// there, so that it never sees the Go heap.
func calloc[T any](lib *library, count int) ([]T, error) {
	var element T
	count = max(count, 1)
	address := lib.calloc(uintptr(count), unsafe.Sizeof(element))
	if address == 0 {
		return nil, fmt.Errorf("calloc: %w", syscall.ENOBUFS) // ENOMEM would be taken for the limit on locked memory
	}
	return unsafe.Slice(objectAt[T](address), count), nil
}

func free[T any](lib *library, memory []T) { lib.free(addressOf(unsafe.SliceData(memory))) }

// elements returns an array that C has given.
func elements[T any](first *T, count int32) []T { return unsafe.Slice(first, count) }

// errno is the calling thread's. purego does not keep it, so the goroutine must be locked
// to its thread from before the call that sets it.
func (lib *library) errno() *int32 {
	address, _, _ := purego.SyscallN(uintptr(lib.errnoLocation))
	return objectAt[int32](address)
}

// withErrno returns what a verb has left in errno, which may be 0.
func (lib *library) withErrno(verb func()) syscall.Errno {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := lib.errno()
	*errno = 0
	verb()
	return syscall.Errno(*errno)
}

// create runs a verb that returns an object, or else NULL.
func create[T any](lib *library, name string, verb func() *T) (object *T, err error) {
	errno := lib.withErrno(func() { object = verb() })
	if object == nil {
		return nil, failure(name, -1, errno)
	}
	return object, nil
}

// do runs a verb that returns 0 if it succeeds.
func (lib *library) do(name string, verb func() int32) error {
	var result int32
	errno := lib.withErrno(func() { result = verb() })
	return failure(name, result, errno)
}

var errUnexplained = errors.New("the provider does not say why it failed")

// failure reads a verb's result. The manual asks for an errno, but providers also
// return its negative, or -1 with or without setting errno.
func failure(name string, result int32, errno syscall.Errno) error {
	switch {
	case result == 0:
		return nil
	case result != -1:
		errno = syscall.Errno(max(result, -result))
	case errno == 0:
		return fmt.Errorf("%s: %w", name, errUnexplained)
	}
	return fmt.Errorf("%s: %w", name, errno)
}
