package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cqRing is an mlx.CQRing.
type cqRing struct {
	mlx.Ring
	// cells is the ring in steps of 32 bytes, from the first entry on.
	cells []cqe
	// An index's cell is index * step & wrap.
	step, wrap uint32
}

// newCQRing knows that the entry is the second half of a 64-byte slot. Larger
// slots only pad a 32-byte entry to the processor's cache line.
func newCQRing(size mlx.Shape, memory []byte) cqRing {
	r := cqRing{Ring: size.In(memory), step: size.Stride / cqeSize}
	r.wrap = size.Slots*r.step - 1
	if r.cells = uverbs.Elements[cqe](r.Memory); size.Stride == 2*cqeSize {
		r.cells = r.cells[1:]
	}
	return r
}

func (r *cqRing) entry(index uint32) *cqe { return &r.cells[index*r.step&r.wrap] }

// written says whether the adapter has got to an index's entry on this lap. If
// so, mmio.FromDevice must follow, or we could read the rest of the entry, or the
// message, from before the owner bit.
func (r *cqRing) written(entry *cqe, index uint32) bool {
	return entry.loadKind().oddLap() == r.OddLap(index)
}

func (r *cqRing) Written(index uint32) *cqe {
	if entry := r.entry(index); r.written(entry, index) {
		return entry
	}
	return nil
}

func (r *cqRing) Put(index uint32, entry cqe) {
	entry.Kind &^= cqeOddLap
	if r.OddLap(index) {
		entry.Kind |= cqeOddLap
	}
	*r.entry(index) = entry
}
