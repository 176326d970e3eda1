package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cqRing is an mlx.CQRing.
type cqRing struct {
	mlx.Ring
	// cells is the ring in steps of 64 bytes, from the first entry on. An entry is
	// the second half of a 128-byte slot.
	cells []cqe
}

// newCQRing marks each entry, since a zeroed one looks like a send of the first lap.
func newCQRing(ring mlx.Ring) cqRing {
	r := cqRing{ring, uverbs.Elements[cqe](ring.Memory)[ring.Stride/cqeSize-1:]}
	for index := range r.Slots {
		r.entry(index).Kind = cqeUnwritten
	}
	return r
}

func (r *cqRing) entry(index uint32) *cqe { return &r.cells[index&(r.Slots-1)*(r.Stride/cqeSize)] }

func (r *cqRing) Written(index uint32) *cqe {
	if entry := r.entry(index); entry.loadKind().writtenOn(r.OddLap(index)) {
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
