#include "go_asm.h"
#include "textflag.h"

#define FAULT_ADDRESS 16

// SI is the siginfo and DX the ucontext. The return from a signal restores every
// register, so all are free.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ ·faultCount(SB), AX
	INCQ ·faultCount(SB)
	CMPQ AX, $const_maxFaults
	JAE  skip

	IMULQ $fault__size, AX
	LEAQ  ·faults(SB), DI
	ADDQ  AX, DI
	MOVQ  FAULT_ADDRESS(SI), AX
	MOVQ  AX, fault_address(DI)
	ADDQ  $fault_context, DI
	MOVQ  DX, SI
	MOVQ  $(fault__size-fault_context), CX
	REP; MOVSB

	// A move is an optional prefix, the opcode, its operands, an optional index
	// and an optional offset of one byte.
skip:
	MOVQ    const_pcOffset(DX), SI
	MOVBLZX (SI), AX
	ANDL    $0xf0, AX
	CMPL    AX, $0x40
	JNE     operands
	INCQ    SI

operands:
	MOVBLZX 1(SI), AX
	MOVL    AX, BX
	SHRL    $6, BX
	LEAQ    2(SI)(BX*1), SI
	ANDL    $7, AX
	CMPL    AX, $4
	JNE     done
	INCQ    SI

done:
	MOVQ SI, const_pcOffset(DX)
	RET

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
