package rdma

import (
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A countingKernel knows how much is pinned. All that verbs and its back ends
// allocate is for a device to pin: regions, and the rings of hardware adapters.
type countingKernel struct {
	uverbs.Kernel
	pinned *atomic.Int64
}

func (k countingKernel) Alloc(size int) ([]byte, error) {
	memory, err := k.Kernel.Alloc(size)
	k.pinned.Add(int64(len(memory)))
	return memory, err
}

func (k countingKernel) Free(memory []byte) error {
	k.pinned.Add(-int64(len(memory)))
	return k.Kernel.Free(memory)
}
