package qpstream

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A DeviceQP is a verbs.QP, with the domain and the memory that are its alone.
type DeviceQP struct {
	*verbs.QP
	pd        *verbs.PD
	regions   []*verbs.MR
	maxInline int
	budget    Budget
}

// A Budget is the pinned memory of one host.
type Budget struct {
	// Pinned counts what is in use, in bytes. Allocations keep it up themselves.
	Pinned *atomic.Int64
	// Limit returns RLIMIT_MEMLOCK.
	Limit func() uint64
}

// allows leaves half of the limit to new connections.
func (b Budget) allows(pinned int64) bool {
	const most = 1 << 30 // where there is no limit
	return uint64(pinned) <= min(b.Limit()/2, most)
}

// NewDeviceQP makes one. With AcceptLessInline it posts inline all that the device takes,
// and otherwise no more than was asked for.
func NewDeviceQP(device *verbs.Device, config verbs.QPConfig, budget Budget) (*DeviceQP, error) {
	// A domain of its own keeps the peer from other connections' memory, even
	// if it guesses their keys.
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	qp, err := pd.CreateQP(config)
	if err != nil {
		return nil, errors.Join(err, pd.Close())
	}
	p := &DeviceQP{QP: qp, pd: pd, maxInline: config.Capacity.Inline, budget: budget}
	if config.AcceptLessInline {
		p.maxInline = qp.Capacity().Inline
	}
	return p, nil
}

// MaxInline implements QP.
func (p *DeviceQP) MaxInline() int { return p.maxInline }

// Wake has nothing to do: a device completes a message as it acknowledges it.
func (*DeviceQP) Wake() {}

// Alloc implements QP.
func (p *DeviceQP) Alloc(size int, access verbs.Access) (Memory, error) {
	return p.keep(p.pd.Alloc(size, access))
}

// Register implements QP.
func (p *DeviceQP) Register(memory []byte, access verbs.Access) (Memory, error) {
	return p.keep(p.pd.RegisterOnHeap(memory, access))
}

func (p *DeviceQP) keep(region *verbs.MR, err error) (Memory, error) {
	if err != nil {
		return nil, err
	}
	p.regions = append(p.regions, region)
	return region, nil
}

// CanAlloc implements QP.
func (p *DeviceQP) CanAlloc(size int, _ verbs.Access, _ bool) bool {
	return p.budget.allows(p.budget.Pinned.Load() + int64(size))
}

// TryAlloc implements QP.
func (p *DeviceQP) TryAlloc(size int, access verbs.Access, onHeap bool) Memory {
	// The bytes are reserved until Alloc has counted them, so that streams which
	// grow together cannot overshoot.
	defer p.budget.Pinned.Add(-int64(size))
	if !p.budget.allows(p.budget.Pinned.Add(int64(size))) {
		return nil
	}
	alloc := p.pd.Alloc
	if onHeap {
		alloc = p.pd.AllocOnHeap
	}
	memory, _ := p.keep(alloc(size, access))
	return memory
}

// Free implements QP.
func (p *DeviceQP) Free(memory Memory) error {
	region := memory.(*verbs.MR) // keep has had it
	p.regions = slices.DeleteFunc(p.regions, func(r *verbs.MR) bool { return r == region })
	return region.Close()
}

// Close destroys the queue pair first, so that nothing can reach the memory.
func (p *DeviceQP) Close() error {
	err := p.QP.Close()
	for _, region := range p.regions {
		err = errors.Join(err, region.Close())
	}
	return errors.Join(err, p.pd.Close())
}
