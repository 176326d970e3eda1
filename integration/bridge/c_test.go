//go:build linux && amd64

package bridge

import (
	"errors"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A process has one libibverbs, so no test here is parallel.
var (
	// current is the kernel in which it opens devices.
	current      *kernel
	byDescriptor = map[int]*file{}
)

// heapInUse is how many bytes C has allocated.
var heapInUse func() int

// attachKernel connects testdata/preload.c to the current kernel.
func attachKernel() error {
	preload, err := purego.Dlopen(dir+"/preload.so", purego.RTLD_NOW)
	if err != nil {
		return err
	}
	var setKernel func(open, write, mmap uintptr)
	purego.RegisterLibFunc(&setKernel, preload, "set_kernel")
	purego.RegisterLibFunc(&heapInUse, preload, "heap_in_use")
	setKernel(
		purego.NewCallback(func(node int) int { return systemResult(current.openNode(node)) }),
		purego.NewCallback(func(fd int, bytes *byte, size int) int {
			if current.fault == nil { // the sweeps of faults repeat the same verbs, hundreds of times
				runtime.GC()
			}
			return systemResult(size, byDescriptor[fd].write(unsafe.Slice(bytes, size)))
		}),
		purego.NewCallback(func(fd int, offset uint64, size int) int {
			memory, err := byDescriptor[fd].Map(offset, size)
			return systemResult(int(uverbs.Address(memory)), err)
		}),
	)
	return nil
}

func systemResult(value int, err error) int {
	if err == nil {
		return value
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		panic(err)
	}
	return -int(errno)
}

// memoryAt is for an address that a command has named.
func memoryAt(address uint64, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

// mapPages returns memory that has a line of its own in /proc/self/maps, and that C may unmap.
func mapPages(size int) ([]byte, error) {
	fd, err := unix.MemfdCreate(mappingName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return nil, err
	}
	pages, err := unix.MmapPtr(fd, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(pages), size), nil
}

const mappingName = "fake-rdma-pages"

func unmapPages(pages []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(&pages[0]), uintptr(len(pages)))
}

// referenceFunctions are those of testdata/reference.c.
type referenceFunctions struct {
	openAndClose func(device string) (opened bool)
	readyQP      func(device string, entries, depth, inline int32) uintptr
	postAndPoll  func(qp uintptr, rounds int32, payload *byte, size int32) (completed bool)
}

// reference loads libibverbs too, so it must follow the bridge's own loading of that.
var reference = sync.OnceValue(func() (f referenceFunctions) {
	library, err := purego.Dlopen(dir+"/reference.so", purego.RTLD_NOW)
	if err != nil {
		panic(err)
	}
	purego.RegisterLibFunc(&f.openAndClose, library, "open_and_close")
	purego.RegisterLibFunc(&f.readyQP, library, "ready_qp")
	purego.RegisterLibFunc(&f.postAndPoll, library, "post_and_poll")
	return f
})
