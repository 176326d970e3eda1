package qlnxr

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An icid is the firmware's name for a queue. It is the low half of the first
// word of each doorbell.
type icid uint16

// A register is a place in the doorbell window, as one queue uses it.
type register struct {
	window *mmio.Page
	offset int
	icid   icid
}

// store16 writes a register that takes the icid and a 16-bit value.
func (r *register) store16(value uint16) { r.window.StoreCombined32(r.offset, r.word(value)) }

func (r *register) word(value uint16) uint32 { return uint32(r.icid) | uint32(value)<<16 }

func (d *device) register(offset uint32, size int, id icid) (register, error) {
	if !d.window.Holds(int(offset), size) {
		return register{}, fmt.Errorf("qlnxr: the kernel puts a doorbell of %d bytes at %#x, in a window of %#x",
			size, offset, len(d.mapping))
	}
	return register{window: d.window, offset: int(offset), icid: id}, nil
}

// A doorbell is a register and the copy of its last value. An adapter that gets
// doorbells too fast drops them, and the kernel then rings each again from its
// copy. Values are running totals, so a repeat does no harm.
//
// The copy is written first. Were it second, the kernel could answer the loss
// of a doorbell with the value before it, and the queue would stall.
type doorbell struct {
	register
	recovery *uint64
}

func (res *resources) mapDoorbell(offset uint32, size int, id icid, recoveryKey uint64) (doorbell, error) {
	r, err := res.device.register(offset, size, id)
	if err != nil {
		return doorbell{}, err
	}
	if recoveryKey == 0 { // FreeBSD, or Linux before it had recovery
		return doorbell{r, new(uint64)}, nil
	}
	page, err := res.mapPage(recoveryKey)
	if err != nil {
		return doorbell{}, fmt.Errorf("qlnxr: mapping a doorbell's recovery page: %w", err)
	}
	return doorbell{r, uverbs.View[uint64](page)}, nil
}

// ringWork says how many requests a work queue has had in all. Both stores come
// after those of the descriptors, since either can send the adapter to the ring.
func (d *doorbell) ringWork(posted uint32) {
	word := d.word(uint16(posted))
	mmio.Publish64(d.recovery, uint64(word))
	d.window.StoreCombined32(d.offset, word)
}

// armFlags say which completion ends in an event.
type armFlags uint8

const (
	armSolicited armFlags = 0x08
	armAny       armFlags = 0x10
)

// ringCQ says how many entries have been consumed in all. Both stores come after
// the loads of those entries, since either lets the adapter overwrite them.
func (d *doorbell) ringCQ(consumed uint32, arm armFlags) {
	const commandSet = 1 << 8
	value := uint64(d.word(commandSet|uint16(arm))) | uint64(consumed)<<32
	mmio.Publish64(d.recovery, value)
	d.window.StoreCombined64(d.offset, value)
}
