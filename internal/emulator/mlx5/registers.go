package mlx5

import (
	"os"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

const (
	uarSize       = 4096
	cqDoorbell    = 0x20
	sendRegisters = 0x800
	maxRegisters  = 512
)

// registers are a context's send registers, two to a UAR. The first is for queue
// pairs that can have no other. Each from firstDedicated on serves only one.
type registers struct {
	size           int // of both buffers
	uarsInPage     int
	doorbellsOnly  bool
	all            []*register
	firstDedicated int
}

type register struct {
	number int
	users  int
	turn   int // the offset of the buffer that must be used next
}

func (r *registers) allocate(total, dedicated uint32) error {
	switch total += total % 2; {
	case total == 0 || dedicated >= total:
		return syscall.EINVAL
	case total > maxRegisters:
		return syscall.ENOMEM
	}
	for number := range alignUp(int(total), 2*r.uarsInPage) {
		r.all = append(r.all, &register{number: number})
	}
	r.firstDedicated = len(r.all) - int(dedicated)
	return nil
}

// take prefers a dedicated register, and then the shared one with the fewest users.
func (r *registers) take() *register {
	taken, dedicated := r.all[0], r.all[r.firstDedicated:]
	switch free := slices.IndexFunc(dedicated, func(r *register) bool { return r.users == 0 }); {
	case r.doorbellsOnly:
	case free >= 0:
		taken = dedicated[free]
	case r.firstDedicated > 1:
		taken = slices.MinFunc(r.all[1:r.firstDedicated], func(a, b *register) int { return a.users - b.users })
	}
	taken.users++
	return taken
}

func (r *register) uar() int { return r.number / 2 }

// index is what the process is told. It counts four registers to a UAR.
func (r *register) index() uint32 { return uint32(4*r.uar() + r.number%2) }

// MapRegisters finds a command above the low byte of the page's number.
func (x *context) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	const bestEffort, combined, uncached = 0, 2, 3
	pageSize := uint64(os.Getpagesize())
	command, page := offset/pageSize>>8, int(offset/pageSize&0xff)
	switch {
	case command == combined && x.size == 0:
		return nil, syscall.EPERM
	case command != bestEffort && command != combined && command != uncached,
		offset%pageSize != 0, uint64(size) != pageSize, page >= len(x.all)/2/x.uarsInPage:
		return nil, syscall.EINVAL
	}
	return func(offset int, stored []byte) {
		if uar := offset / uarSize; uar < x.uarsInPage {
			x.store(page*x.uarsInPage+uar, offset%uarSize, stored)
		}
	}, nil
}

// store ignores, as a card does, what is not of a register's width or names no
// queue of this UAR.
func (x *context) store(uar, offset int, stored []byte) {
	switch {
	case offset == cqDoorbell && len(stored) == 8 && uar == 0:
		if c := x.cqs[card.Uint32(stored[4:])]; c != nil {
			c.arm(card.Uint32(stored))
		}
	case offset >= sendRegisters && len(stored) >= 8:
		q := x.qps[card.Uint32(stored[4:])>>8]
		if q == nil || q.register.uar() != uar {
			return
		}
		r, buffer := q.register, x.size/2
		if r.number == 0 {
			buffer = 0
		}
		inBuffer := offset == sendRegisters+r.number%2*x.size+r.turn && len(stored) <= max(buffer, 8)
		r.turn = buffer - r.turn
		q.doorbell(stored, inBuffer)
	}
}
