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
	memory, err := k.Kernel.Alloc(size)
	k.pinned.Add(wholePages(memory))
	return memory, err
}

func (k countingKernel) Free(memory []byte) error {
	k.pinned.Add(-wholePages(memory))
	return k.Kernel.Free(memory)
}

func (k countingKernel) Adopt(memory []byte) func() {
	k.pinned.Add(wholePages(memory))
	forget := k.Kernel.Adopt(memory)
	return func() {
		k.pinned.Add(-wholePages(memory))
		forget()
	}
}

func wholePages(memory []byte) int64 {
	page := os.Getpagesize()
	return int64((len(memory) + page - 1) / page * page)
}

// Pinned returns what this process's streams have pinned on this machine's devices.
func Pinned() int64 { return system.pinned.Load() }
