package familytest

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A Tap sits between a back end and one context of its adapter, and makes the
// mistakes that neither does.
type Tap struct {
	emulator.Family
	emulator.Context

	// Spoil, if set, changes each store to a register on its way.
	Spoil func(*Store)
	// Before and After, if set, change the driver's part of a command.
	Before, After func(uverbs.Command, *uverbs.Private)

	// Rings and Records are those of the queue pairs, oldest first.
	Rings, Records [][]byte
	// CQRings are in the order of their pinning.
	CQRings [][]byte
	// Events counts those that CQs have sent.
	Events int
}

// A Store is one to a register, or a burst.
type Store struct {
	Offset int
	Bytes  []byte
}

func (t *Tap) command(cmd uverbs.Command, private uverbs.Private, run func(uverbs.Private) error) error {
	if t.Before != nil {
		t.Before(cmd, &private)
	}
	err := run(private)
	if t.After != nil && err == nil {
		t.After(cmd, &private)
	}
	return err
}

// Open implements emulator.Family.
func (t *Tap) Open(private uverbs.Private) (emulator.Context, error) {
	return t, t.command(uverbs.CmdGetContext, private, func(private uverbs.Private) (err error) {
		t.Context, err = t.Family.Open(private)
		return err
	})
}

// MapRegisters implements emulator.Context.
func (t *Tap) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	onStore, err := t.Context.MapRegisters(offset, size)
	return func(offset int, stored []byte) {
		s := Store{offset, stored}
		if t.Spoil != nil {
			t.Spoil(&s)
		}
		onStore(s.Offset, s.Bytes)
	}, err
}

// CreateCQ implements emulator.Context.
func (t *Tap) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (cq emulator.CQ, err error) {
	notify := spec.Notify
	spec.Notify = func() {
		t.Events++
		notify()
	}
	spec.Memory = tappedPinner{spec.Memory, &t.CQRings, new([][]byte)}
	err = t.command(uverbs.CmdCreateCQ, private, func(private uverbs.Private) (err error) {
		cq, err = t.Context.CreateCQ(spec, private)
		return err
	})
	return cq, err
}

// CreateQP implements emulator.Context.
func (t *Tap) CreateQP(spec emulator.QPSpec, private uverbs.Private) (qp emulator.QP, err error) {
	spec.Memory = tappedPinner{spec.Memory, &t.Rings, &t.Records}
	err = t.command(uverbs.CmdCreateQP, private, func(private uverbs.Private) (err error) {
		qp, err = t.Context.CreateQP(spec, private)
		return err
	})
	return qp, err
}

// CreateSRQ implements emulator.Context.
func (t *Tap) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (srq emulator.SRQ, err error) {
	err = t.command(uverbs.CmdCreateSRQ, private, func(private uverbs.Private) (err error) {
		srq, err = t.Context.CreateSRQ(spec, private)
		return err
	})
	return srq, err
}

// Resolve implements emulator.AddressResolver, if the adapter does.
func (t *Tap) Resolve(gid [16]byte, private uverbs.Private) error {
	resolver, ok := t.Context.(emulator.AddressResolver)
	if !ok {
		return syscall.EOPNOTSUPP
	}
	return t.command(uverbs.CmdCreateAH, private, func(private uverbs.Private) error { return resolver.Resolve(gid, private) })
}

type tappedPinner struct {
	emulator.Pinner
	rings, records *[][]byte
}

func (p tappedPinner) Pin(address uint64, size int) ([]byte, error) {
	memory, err := p.Pinner.Pin(address, size)
	*p.rings = append(*p.rings, memory)
	return memory, err
}

func (p tappedPinner) PinRecord(address uint64, size int) ([]byte, error) {
	memory, err := p.Pinner.PinRecord(address, size)
	*p.records = append(*p.records, memory)
	return memory, err
}
