package rdma

import (
	"os"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A countingKernel knows how much is pinned. All that verbs and its back ends
// allocate is for a device to pin: regions, and the rings of hardware adapters.
type countingKernel struct {
	uverbs.Kernel
	pinned *atomic.Int64
}

func (k countingKernel) Alloc(size int) ([]byte, error) {
	return counting{k.Kernel, k.pinned}.Alloc(size)
}

func (k countingKernel) Free(memory []byte) error { return counting{k.Kernel, k.pinned}.Free(memory) }
func (k countingKernel) Heap() uverbs.Allocator   { return counting{k.Kernel.Heap(), k.pinned} }

type counting struct {
	uverbs.Allocator
	pinned *atomic.Int64
}

func (c counting) Alloc(size int) ([]byte, error) {
	memory, err := c.Allocator.Alloc(size)
	c.pinned.Add(wholePages(memory))
	return memory, err
}

func (c counting) Free(memory []byte) error {
	c.pinned.Add(-wholePages(memory))
	return c.Allocator.Free(memory)
}

func wholePages(memory []byte) int64 {
	page := os.Getpagesize()
	return int64((len(memory) + page - 1) / page * page)
}

// Pinned returns what this process's streams have pinned on this machine's devices.
func Pinned() int64 { return system.pinned.Load() }
