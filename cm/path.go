package cm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// PathOptions adjust how one end of a connection sends. The zero value leaves
// both to the kernel.
type PathOptions struct {
	// TypeOfService is the IP header's byte of that name on RoCE and iWARP, and the
	// QoS class of the path on InfiniBand. The dialler's holds in both directions,
	// unless a listener on RoCE or iWARP has its own.
	TypeOfService uint8
	// AckTimeout is how long a packet waits for its acknowledgement before it is
	// sent again; the seventh wait in a row fails the queue pair. It is rounded up
	// to 4.096 µs × 2ⁿ, and is at most 2.147 s. On RoCE the dialler's holds in both
	// directions, unless the listener has its own. iWARP has TCP's timers instead.
	AckTimeout time.Duration
}

// ackTimeoutUnit is doubled for each step of a queue pair's timeout.
const ackTimeoutUnit = 4096 * time.Nanosecond

// Check returns an error for an option that is out of range.
func (o PathOptions) Check() error {
	if longest := ackTimeoutUnit << maxAckTimeout; o.AckTimeout < 0 || o.AckTimeout > longest {
		return fmt.Errorf("AckTimeout is %v; the range is up to %v, or 0 for the default", o.AckTimeout, longest)
	}
	return nil
}

func (o PathOptions) ackTimeout(kernels uint8) uint8 {
	if o.AckTimeout == 0 {
		return min(kernels, maxAckTimeout)
	}
	step := uint8(1) // 0 would wait for ever
	for ackTimeoutUnit<<step < o.AckTimeout {
		step++
	}
	return step
}

// trafficClass matters to the end that was dialled, to which the kernel gives the
// dialler's class.
func (o PathOptions) trafficClass(kernels uint8) uint8 { return cmp.Or(o.TypeOfService, kernels) }

// apply must come before an id resolves its route, or listens.
func (o PathOptions) apply(ctx context.Context, id *id) error {
	if err := o.Check(); err != nil || o.TypeOfService == 0 {
		return err
	}
	return id.setOption(ctx, uverbs.CMOptionTOS, []byte{o.TypeOfService})
}

// applyToDialler also has the kernel derive the path's packet lifetime from
// AckTimeout. That goes to the peer in the request, and says for how long both ends
// keep the queue pairs' numbers from being used again. A listener's has no effect.
func (o PathOptions) applyToDialler(ctx context.Context, id *id) error {
	if err := o.apply(ctx, id); err != nil || o.AckTimeout == 0 {
		return err
	}
	return id.setOption(ctx, uverbs.CMOptionAckTimeout, []byte{o.ackTimeout(0)})
}

func (i *id) setOption(ctx context.Context, name uint32, value []byte) error {
	option := uverbs.CMSetOptionRequest{ID: i.number, Optname: name, Optlen: uint32(len(value))}
	return i.command(ctx, "set option", uverbs.CMSetOption, uverbs.Bytes(&option), value)
}
