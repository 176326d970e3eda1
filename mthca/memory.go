package mthca

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A region is memory of ours that the adapter reaches by key, as it does a user's.
// The kernel knows nothing else of rings, so it must outlive its queue.
type region struct {
	memory []byte
	handle uverbs.Handle
	key    uint32
}

// A purpose says how a region is registered.
type purpose uint8

const (
	// Rings are at address 0, so that a WQE's address is its offset.
	forWork purpose = iota
	forCompletions
	forVectors
)

// RegMR passes attributes, without which the kernel logs a warning.
func (d *device) RegMR(request uverbs.RegMRRequest) (uverbs.RegMRResponse, error) {
	return d.file.RegMR(request, uverbs.Private{Request: uverbs.Bytes(&registerRequest{})})
}

func (d *device) newRegion(pd uverbs.Handle, size int, use purpose) (region, error) {
	memory, err := d.kernel.Alloc(mlx.RoundUp(size, pageSize))
	if err != nil {
		return region{}, fmt.Errorf("mthca: allocating %d bytes for the adapter: %w", size, err)
	}
	request := uverbs.RegMRRequest{Start: uverbs.Address(memory), Length: uint64(size), PDHandle: pd}
	var private registerRequest
	switch use {
	case forCompletions:
		const localWrite = 1
		request.AccessFlags, private.Attributes = localWrite, syncDMA
	case forVectors:
		request.HcaVA = request.Start
	}
	registered, err := d.file.RegMR(request, uverbs.Private{Request: uverbs.Bytes(&private)})
	if err != nil {
		return region{}, errors.Join(err, d.kernel.Free(memory))
	}
	return region{memory: memory, handle: registered.MRHandle, key: registered.Lkey}, nil
}

func (d *device) free(r region) error {
	return errors.Join(d.file.DeregMR(r.handle), d.kernel.Free(r.memory))
}

// queueMemory is what one CQ, QP or SRQ shares with the adapter.
type queueMemory struct {
	region
	records [2]record // those that it has, on a mem-free adapter
}

func (d *device) newQueueMemory(pd uverbs.Handle, size int, use purpose, records ...recordKind) (m queueMemory, err error) {
	if m.region, err = d.newRegion(pd, size, use); err != nil || !d.memFree {
		return m, err
	}
	for i, kind := range records {
		if m.records[i], err = d.records.take(kind); err != nil {
			return queueMemory{}, errors.Join(err, d.freeQueue(m))
		}
	}
	return m, nil
}

// label tells the adapter whose the records are, once the queue has a number.
func (m *queueMemory) label(number uint32) {
	for _, r := range m.records {
		if r.recordWords != nil {
			r.label.Publish(r.labelFor(number))
		}
	}
}

func (d *device) freeQueue(m queueMemory) error {
	for _, r := range m.records {
		if r.recordWords != nil {
			d.records.release(r)
		}
	}
	return d.free(m.region)
}
