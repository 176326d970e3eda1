// Package mthca is the back end for Mellanox InfiniHost adapters, which are on
// InfiniBand only. Programs use it through package verbs.
//
// There are two kinds. Tavor, the first, has memory of its own, and learns of all
// work through doorbells. Arbel and Sinai are "mem-free": they keep their counts
// in doorbell records in the process's memory. An Arbel card with Tavor's firmware
// is a Tavor, and the kernel's reply says which kind a card is. A Tavor reports a
// failed queue in one CQE, which polling expands into a flush for each request.
//
// It has been compared with the vendor's provider, but has not run on a card.
package mthca

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           "mthca",
	Driver:         uverbs.DriverMTHCA,
	MinABI:         abiVersion,
	MaxABI:         abiVersion,
	Open:           open,
	CheckedAgainst: "the mthca provider of rdma-core and an emulated adapter; never a physical card",
}

var pageSize = os.Getpagesize()

// Registers in the doorbell page. Each takes two words in one store.
const (
	sendDoorbell    = 0x10
	receiveDoorbell = 0x18 // Tavor only
	cqDoorbell      = 0x20
)

type device struct {
	kernel uverbs.Kernel
	file   uverbs.Device

	memFree   bool
	records   recordTable // if memFree
	mapping   []byte
	doorbells *mmio.Page
	// cqPD holds the rings of CQs, which belong to no domain of the user's.
	cqPD *driver.PD

	vectorsMu sync.Mutex
	vectors   map[uverbs.Handle][]*vectorPage // by PD; Tavor only
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	d := &device{kernel: request.Kernel, file: request.File, vectors: map[uverbs.Handle][]*vectorPage{}}
	var context contextResponse
	response, err := d.file.GetContext(uverbs.Private{Response: uverbs.Bytes(&context)})
	if err == nil {
		err = d.setUp(context)
	}
	if err != nil {
		return nil, uverbs.GetContextResponse{}, errors.Join(err, d.Close())
	}
	return d, response, nil
}

func (d *device) setUp(context contextResponse) error {
	// The kernel offers a table of records to just the adapters that need one.
	d.memFree = context.RecordTableSize != 0
	d.records = recordTable{kernel: d.kernel, pageLimit: int(context.RecordTableSize / recordPageSize)}

	registers, err := d.file.MapRegisters(0, pageSize)
	if err != nil {
		return fmt.Errorf("mthca: mapping the doorbells: %w", err)
	}
	d.mapping, d.doorbells = registers.Memory, mmio.NewPage(registers.Memory, registers.OnStore)

	pd, err := d.AllocPD()
	if err == nil {
		d.cqPD = &pd
	}
	return err
}

func (d *device) ring(register int, first, second uint32) {
	d.doorbells.Store64(register, joinWords(first, second))
}

// joinWords joins two words for a store of 64 bits.
func joinWords(first, second uint32) uint64 {
	return uint64(mlx.Big64(uint64(first)<<32 | uint64(second)))
}

func (d *device) AllocPD() (driver.PD, error) {
	var response numberResponse
	handle, err := d.file.AllocPD(uverbs.Private{Response: uverbs.Bytes(&response)})
	return driver.PD{Handle: handle, Number: response.Number}, err
}

func (d *device) Close() error {
	err := d.records.close()
	if d.cqPD != nil {
		err = errors.Join(err, d.file.DeallocPD(d.cqPD.Handle))
	}
	if d.mapping != nil {
		err = errors.Join(err, d.file.Unmap(d.mapping))
	}
	return err
}

func notOffered(what string) error { return fmt.Errorf("mthca: %w: %s", driver.ErrNotOffered, what) }
