package mthca

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Beyond these, a record's 16 bits or a link's size would not do. The kernel has
// lower limits of its own.
const (
	maxSlots    = 1 << 16
	maxSegments = (maxWQESize - nextSize) / unit
)

// A ring is an array of slots for WQEs, at some offset of a region. On Tavor there
// can be any number of them.
type ring struct {
	memory []byte // the whole region
	start  uint32
	slots  uint32
	shift  uint8
}

func (d *device) newRing(slots, wqeSize uint32) ring {
	if d.memFree && slots > 0 {
		slots = mlx.PowerOfTwo(slots)
	}
	return ring{slots: slots, shift: mlx.Log2(max(wqeSize, minStride))}
}

// Taking the shift modulo 32 spares the compiler a test for one that is too large.
func (r *ring) stride() uint32            { return 1 << (r.shift % 32) }
func (r *ring) offset(slot uint32) uint32 { return r.start + slot<<(r.shift%32) }
func (r *ring) end() uint32               { return r.offset(r.slots) }

func (r *ring) wqe(slot uint32) []byte { return r.memory[r.offset(slot):r.offset(slot+1)] }

func (r *ring) next(slot uint32) *nextSegment {
	return uverbs.View[nextSegment](r.memory[r.offset(slot):])
}

// slotAt is beyond the ring for an offset that is not in it.
func (r *ring) slotAt(offset uint32) uint32 { return (offset - r.start) >> (r.shift % 32) }

func (r *ring) after(slot uint32) uint32 {
	if slot+1 == r.slots {
		return 0
	}
	return slot + 1
}

// room is how many bytes a WQE can have behind so many of headers.
func (r *ring) room(headers uint32) uint32 { return min(r.stride(), maxWQESize) - headers }

// endLists has each entry of each slot's list end it. The adapter may read a list
// beyond the entries that a request can reach.
func (r *ring) endLists() {
	for slot := range r.slots {
		for list := r.wqe(slot)[nextSize:]; len(list) > 0; list = list[unit:] {
			uverbs.View[mlx.DataSegment](list).Key = mlx.Big32(mlx.EndKey)
		}
	}
}

// headersOf is the most that comes before the payload of a send or a write.
func headersOf(kind uverbs.QPType) uint32 {
	if kind == uverbs.QPTypeUD {
		return nextSize + datagramSize
	}
	return nextSize + remoteSize
}

// layOut shapes a queue pair's rings as the kernel will. Receives come first. The
// least stride has room for an atomic.
func (d *device) layOut(kind uverbs.QPType, asked uverbs.QPCaps) (send, recv ring, _ error) {
	if max(asked.MaxSendWR, asked.MaxRecvWR) > maxSlots {
		return send, recv, fmt.Errorf("mthca: %w: a queue holds at most %d requests", driver.ErrInvalid, maxSlots)
	}
	room := maxWQESize - headersOf(kind)
	if asked.MaxSendSGE > room/unit || asked.MaxInlineData > room-mlx.InlineHeaderSize || asked.MaxRecvSGE > maxSegments {
		return send, recv, fmt.Errorf("mthca: %w: a send has room for at most %d segments or %d inline bytes, and a receive for %d segments",
			driver.ErrInvalid, room/unit, room-mlx.InlineHeaderSize, maxSegments)
	}
	payload := max(asked.MaxSendSGE*unit, asked.MaxInlineData+mlx.InlineHeaderSize)
	send, recv = d.newRing(asked.MaxSendWR, headersOf(kind)+payload), d.newRing(asked.MaxRecvWR, nextSize+asked.MaxRecvSGE*unit)
	send.start = mlx.RoundUp(recv.end(), send.stride())
	return send, recv, nil
}
