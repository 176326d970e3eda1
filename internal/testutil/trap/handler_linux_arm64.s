#include "go_asm.h"
#include "textflag.h"

#define FAULT_ADDRESS 16

// R1 is the siginfo and R2 the ucontext. The return from a signal restores every
// register, so all are free.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD ·faultCount(SB), R3
	ADD  $1, R3, R4
	MOVD R4, ·faultCount(SB)
	CMP  $const_maxFaults, R3
	BHS  skip

	MOVD $fault__size, R4
	MUL  R4, R3
	MOVD $·faults(SB), R4
	ADD  R3, R4
	MOVD FAULT_ADDRESS(R1), R5
	MOVD R5, fault_address(R4)
	ADD  $fault_context, R4
	MOVD ZR, R6

copy:
	MOVD (R2)(R6), R5
	MOVD R5, (R4)(R6)
	ADD  $8, R6
	CMP  $(fault__size-fault_context), R6
	BNE  copy

skip:
	MOVD const_pcOffset(R2), R3
	ADD  $const_instructionAlignment, R3
	MOVD R3, const_pcOffset(R2)
	RET

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
