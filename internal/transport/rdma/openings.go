package rdma

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

// maxOpenings lets a listener's whole backlog go ahead at once.
const maxOpenings = maxBacklog

// openings bounds the streams that are being opened. One that its caller has given
// up keeps a thread in the kernel, so a stuck device would gain one with each dial,
// until Go ended the process. They are counted by local address, which stands for
// a device that may not be open yet, so that other devices go on working.
type openings struct {
	mu    sync.Mutex
	slots map[netip.Addr]chan struct{}
}

func (o *openings) slotsAt(local netip.Addr) chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.slots == nil {
		o.slots = map[netip.Addr]chan struct{}{}
	}
	if o.slots[local] == nil {
		o.slots[local] = make(chan struct{}, maxOpenings)
	}
	return o.slots[local]
}

// enter waits for a slot.
func (o *openings) enter(ctx context.Context, local netip.Addr) (leave func(), err error) {
	slots := o.slotsAt(local)
	stuck := time.NewTimer(setUpLimit)
	defer stuck.Stop()
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-stuck.C:
		return nil, errStuck
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
