package trace

import (
	"runtime"

	"github.com/cilium/ebpf/asm"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// Every program has one shape: reserve a record in the ring, or count it as lost;
// make the probe's copies; submit. It reads the kernel only through
// bpf_probe_read_kernel, which gives zeros for a bad address, so a null pointer on
// the way to a value needs no branch.

// The registers that survive calls.
const (
	arguments   = asm.R6 // a tracepoint's array of them, or a function's struct pt_regs
	reserved    = asm.R7 // the record
	lostCounter = asm.R8
)

// scratch is the one word of stack that a program uses.
const scratch = -8

// A program is a probe's instructions in the making.
type program struct {
	code       asm.Instructions
	find       structFinder
	inFunction bool
	err        error
}

// argumentAt is the offset of an argument from the register arguments.
func (p *program) argumentAt(index int) int16 {
	if p.inFunction && runtime.GOARCH == "amd64" {
		const rdi, rsi, rdx = 112, 104, 96
		return [...]int16{rdi, rsi, rdx}[index]
	}
	return int16(8 * index) // arm64's registers start with x0
}

// maps are the descriptors of the ring, of an array with one counts, and of the marks.
type maps struct{ ring, counts, marks int }

// counts are the records that found the ring full, and those that a backup made.
type counts struct{ Dropped, Rescued uint64 }

const droppedAt, rescuedAt = 0, 8

func assemble(index int, as role, find structFinder, m maps) (asm.Instructions, error) {
	probe := probes[index]
	p := program{find: find, inFunction: probe.function != ""}
	p.emit(asm.Mov.Reg(arguments, asm.R1))
	switch as {
	case primary:
		p.leaveMark(index, m)
	case backup:
		p.skipIfMarked(index, m)
	}
	if probe.onlyFailures {
		p.skipSuccess(probe)
	}
	p.reserve(m)
	p.stamp(index)
	for _, transfer := range probe.copies {
		p.copy(transfer)
	}
	p.emit(
		asm.Mov.Reg(asm.R1, reserved),
		asm.Mov.Imm(asm.R2, 0),
		asm.FnRingbufSubmit.Call(),
		asm.Ja.Label("exit"),

		asm.Mov.Imm(asm.R1, 1).WithSymbol("lost"),
		asm.AddAtomic.Mem(lostCounter, asm.R1, asm.DWord, 0),

		asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"),
		asm.Return(),
	)
	return p.code, p.err
}

func (p *program) emit(code ...asm.Instruction) { p.code = append(p.code, code...) }

func (p *program) resolve(from place) route {
	r, err := from.resolve(p.find)
	if p.err == nil {
		p.err = err
	}
	return r
}

// skipSuccess keeps the ring out of the data path.
func (p *program) skipSuccess(probe probe) {
	status := slotOf(&layout.Status)
	for _, transfer := range probe.copies {
		if transfer.to == status {
			p.locate(p.resolve(transfer.from))
			p.load(asm.Word)
			p.emit(asm.JEq.Imm(asm.R3, int32(verbs.Success), "exit"), asm.JEq.Imm(asm.R3, int32(verbs.Flushed), "exit"))
		}
	}
}

func (p *program) reserve(m maps) {
	size := slotOf(&layout).size
	p.emit(
		asm.LoadMapValue(lostCounter, m.counts, droppedAt),
		asm.LoadMapPtr(asm.R1, m.ring),
		asm.Mov.Imm(asm.R2, size),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnRingbufReserve.Call(),
		asm.JEq.Imm(asm.R0, 0, "lost"),
		asm.Mov.Reg(reserved, asm.R0),
		asm.Mov.Imm(asm.R0, 0),
	)
	for offset := int32(0); offset < size; offset += 8 {
		p.store(slot{offset, 8}, asm.R0)
	}
}

func (p *program) stamp(index int) {
	p.emit(asm.FnKtimeGetNs.Call())
	p.store(slotOf(&layout.Time), asm.R0)
	p.emit(asm.FnGetCurrentPidTgid.Call())
	p.store(slotOf(&layout.Thread), asm.R0)
	p.emit(asm.LoadMem(asm.R0, lostCounter, 0, asm.DWord))
	p.store(slotOf(&layout.Lost), asm.R0)
	p.emit(asm.Mov.Imm(asm.R0, int32(index)))
	p.store(slotOf(&layout.Probe), asm.R0)
}

// store fills a field of four or eight bytes.
func (p *program) store(to slot, from asm.Register) {
	width := asm.DWord
	if to.size == 4 {
		width = asm.Word
	}
	p.emit(asm.StoreMem(reserved, int16(to.offset), from, width))
}

func (p *program) copy(t transfer) {
	from := p.resolve(t.from)
	p.locate(from)
	if len(from.offsets) == 0 {
		p.store(t.to, asm.R3)
		return
	}
	read := asm.FnProbeReadKernel
	switch t.mode {
	case value:
		p.emit(asm.Mov.Imm(asm.R2, min(from.size, t.to.size))) // integers are little-endian
	case text:
		p.load(asm.DWord)
		p.emit(asm.Mov.Imm(asm.R2, t.to.size))
		read = asm.FnProbeReadKernelStr
	case counted:
		p.load(asm.DWord)
		// The verifier knows that no byte counts more than Data holds.
		p.emit(asm.LoadMem(asm.R2, reserved, int16(slotOf(&layout.DataLength).offset), asm.Byte))
	}
	p.emit(asm.Mov.Reg(asm.R1, reserved), asm.Add.Imm(asm.R1, t.to.offset), read.Call())
}

// locate leaves in R3, where the helpers that read want it, the address at the
// end of a route, or the argument itself.
func (p *program) locate(r route) {
	p.emit(asm.LoadMem(asm.R3, arguments, p.argumentAt(r.argument), asm.DWord))
	for i, offset := range r.offsets {
		if i > 0 {
			p.load(asm.DWord)
		}
		p.emit(asm.Add.Imm(asm.R3, offset))
	}
}

// load replaces R3 with what it points to.
func (p *program) load(width asm.Size) {
	p.emit(
		asm.Mov.Reg(asm.R1, asm.RFP),
		asm.Add.Imm(asm.R1, scratch),
		asm.Mov.Imm(asm.R2, int32(width.Sizeof())),
		asm.FnProbeReadKernel.Call(),
		asm.LoadMem(asm.R3, asm.RFP, scratch, width),
	)
}
