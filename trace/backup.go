package trace

import "github.com/cilium/ebpf/asm"

// The kernel runs a program only once at a time on each processor. New kernels can
// preempt a tracepoint's program, and skip it for every other thread there until it
// has the processor back. So a tracepoint has two programs, which the kernel runs in
// the order of their attaching: the primary leaves a mark for its thread, and the
// backup makes the record if it finds none.

// A role is what a program is to its probe.
type role int

const (
	// sole is for a kprobe, which cannot be preempted.
	sole role = iota
	primary
	backup
)

// maxMarks is far more than the threads that can be between a primary and its backup.
const maxMarks = 1024

func (p probe) roles() []role {
	if p.function != "" {
		return []role{sole}
	}
	return []role{primary, backup}
}

// nameMark readies the first two arguments of a helper: the map, and the key of this
// thread and probe.
func (p *program) nameMark(index int, m maps) {
	p.emit(
		asm.FnGetCurrentPidTgid.Call(),
		asm.LSh.Imm(asm.R0, 32),
		asm.Or.Imm(asm.R0, int32(index)),
		asm.StoreMem(asm.RFP, scratch, asm.R0, asm.DWord),
		asm.LoadMapPtr(asm.R1, m.marks),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, scratch),
	)
}

func (p *program) leaveMark(index int, m maps) {
	p.nameMark(index, m)
	p.emit(asm.Mov.Reg(asm.R3, asm.R2), asm.Mov.Imm(asm.R4, 0), asm.FnMapUpdateElem.Call()) // any value will do
}

// skipIfMarked takes the mark away, or else counts a rescue and goes on.
func (p *program) skipIfMarked(index int, m maps) {
	p.nameMark(index, m)
	p.emit(
		asm.FnMapDeleteElem.Call(),
		asm.JEq.Imm32(asm.R0, 0, "exit"),
		asm.LoadMapValue(asm.R1, m.counts, rescuedAt),
		asm.Mov.Imm(asm.R2, 1),
		asm.AddAtomic.Mem(asm.R1, asm.R2, asm.DWord, 0),
	)
}
