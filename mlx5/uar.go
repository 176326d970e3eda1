package mlx5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A user access region (UAR) is 4 KiB of registers, mapped write-combined. Its
// second half has four send registers, of which the kernel gives out two. All CQs
// have their doorbell in the first UAR.
const (
	uarSize         = 4096
	cqDoorbell      = 0x20
	firstRegister   = 0x800
	registersInUAR  = 4
	usableInUAR     = 2
	maxRegisterSize = (uarSize - firstRegister) / registersInUAR
	maxBufferSize   = maxRegisterSize / 2
	doorbellSize    = 8
)

// The kernel gives each of the last dedicatedRegisters to one queue pair at a
// time. When those are taken, it spreads queue pairs over the others.
const wantedRegisters, dedicatedRegisters = 16, 4

// maxRegisters is the most that the kernel grants a context.
const maxRegisters = 512

// uars are the registers of a context.
type uars struct {
	mappings  [][]byte
	first     *mmio.Page
	registers []sendRegister // the usable ones
}

func (u *uars) open(file uverbs.Device, context contextResponse) error {
	pageSize := os.Getpagesize()
	count, size, perPage := int(context.Registers), int(context.RegisterSize), int(max(context.UARsPerPage, 1))
	if count <= dedicatedRegisters || count > maxRegisters || perPage < 1 || perPage > pageSize/uarSize ||
		size != 0 && (size < 2*blockSize || size > maxRegisterSize || size&(size-1) != 0) {
		return fmt.Errorf("mlx5: the kernel announces %d send registers of %d bytes, and %d UARs in a page",
			context.Registers, context.RegisterSize, context.UARsPerPage)
	}
	u.registers = make([]sendRegister, count)
	var page *mmio.Page
	for i := range u.registers {
		uar := i / usableInUAR
		if i%(perPage*usableInUAR) == 0 {
			mapped, err := file.MapRegisters(uint64(len(u.mappings)*pageSize), pageSize)
			if err != nil {
				return fmt.Errorf("mlx5: mapping the doorbells: %w", err)
			}
			u.mappings = append(u.mappings, mapped.Memory)
			page = mmio.NewPage(mapped.Memory, mapped.OnStore)
		}
		r := &u.registers[i]
		r.page, r.next = page, uar%perPage*uarSize+firstRegister+i%usableInUAR*size
		r.shared = i < count-dedicatedRegisters
		if i > 0 { // the kernel keeps the first for doorbells alone
			r.bufferSize = size / 2
		}
	}
	u.first = u.registers[0].page
	return nil
}

// register takes the kernel's index, which counts the unusable ones too.
func (u *uars) register(index uint32) (*sendRegister, error) {
	uar, within := index/registersInUAR, index%registersInUAR
	if at := uar*usableInUAR + within; within < usableInUAR && at < uint32(len(u.registers)) {
		return &u.registers[at], nil
	}
	return nil, fmt.Errorf("mlx5: the kernel gave a queue pair send register %d, which is not ours", index)
}

func (u *uars) close(file uverbs.Device) (err error) {
	for _, mapping := range u.mappings {
		err = errors.Join(err, file.Unmap(mapping))
	}
	return err
}

// A sendRegister takes the first 8 bytes of a WQE as a doorbell. Or it takes the
// whole WQE, which saves the adapter fetching it: that is BlueFlame. It is two
// buffers, used in turn.
type sendRegister struct {
	page *mmio.Page
	// bufferSize is 0 without BlueFlame. There is then only one buffer.
	bufferSize int
	shared     bool

	// mu is taken if the register is shared. It guards next, and keeps the stores
	// for two queue pairs from mixing.
	mu   sync.Mutex
	next int // the offset of the buffer whose turn it is

	_ [mmio.LineSize]byte // keeps other registers' posters off these fields' line
}

// announce takes the last WQE posted: its blocks, or only its doorbell. The adapter
// may drop either, and read the record and the ring instead. So the store comes
// after ours to those, and has left this processor on return.
func (r *sendRegister) announce(wqe []byte) {
	if r.shared {
		r.mu.Lock()
	}
	if len(wqe) > doorbellSize && len(wqe) <= r.bufferSize {
		r.page.Burst(r.next, wqe)
	} else {
		r.page.StoreCombined64(r.next, binary.NativeEndian.Uint64(wqe))
	}
	r.next ^= r.bufferSize
	if r.shared {
		r.mu.Unlock()
	}
}
