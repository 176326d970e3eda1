package rdma

import (
	"errors"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// maxForGrowth stops windows from growing where there is no memlock limit.
const maxForGrowth = 1 << 30

// A queuePair is a verbs.QP, with the domain and the memory that are its alone.
type queuePair struct {
	*verbs.QP
	host      *Host
	pd        *verbs.PD
	regions   []*verbs.MR
	maxInline int
}

func (p *queuePair) MaxInline() int { return p.maxInline }

// Wake has nothing to do: a device completes a message as it acknowledges it.
func (*queuePair) Wake() {}

func (p *queuePair) Alloc(size int, access verbs.Access) (qpstream.Memory, error) {
	return p.keep(p.pd.Alloc(size, access))
}

func (p *queuePair) AllocOnHeap(size int, access verbs.Access) (qpstream.Memory, error) {
	return p.keep(p.pd.AllocOnHeap(size, access))
}

func (p *queuePair) keep(region *verbs.MR, err error) (qpstream.Memory, error) {
	if err != nil {
		return nil, err
	}
	p.regions = append(p.regions, region)
	return region, nil
}

// hasRoom leaves half of the limit to new connections.
func (p *queuePair) hasRoom(pinned int64) bool {
	return uint64(pinned) <= min(p.host.Verbs.MemlockLimit()/2, maxForGrowth)
}

func (p *queuePair) CanAlloc(size int, _ verbs.Access, _ bool) bool {
	return p.hasRoom(p.host.pinned.Load() + int64(size))
}

func (p *queuePair) TryAlloc(size int, access verbs.Access, onHeap bool) qpstream.Memory {
	// The bytes are reserved until Alloc has counted them, so that streams which
	// grow together cannot overshoot.
	defer p.host.pinned.Add(-int64(size))
	if !p.hasRoom(p.host.pinned.Add(int64(size))) {
		return nil
	}
	alloc := p.pd.Alloc
	if onHeap {
		alloc = p.pd.AllocOnHeap
	}
	memory, _ := p.keep(alloc(size, access))
	return memory
}

func (p *queuePair) Free(memory qpstream.Memory) error {
	region := memory.(*verbs.MR) // keep has had it
	p.regions = slices.DeleteFunc(p.regions, func(r *verbs.MR) bool { return r == region })
	return region.Close()
}

// Close destroys the queue pair first, so that nothing can reach the memory.
func (p *queuePair) Close() error {
	err := p.QP.Close()
	for _, region := range p.regions {
		err = errors.Join(err, region.Close())
	}
	return errors.Join(err, p.pd.Close())
}
