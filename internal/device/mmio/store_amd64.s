#include "textflag.h"

// Stores to ordinary and uncached memory stay in order here, so only
// write-combined ones need a fence.

// func store32(register *byte, value uint32)
TEXT ·store32(SB), NOSPLIT, $0-12
	MOVQ register+0(FP), DI
	MOVL value+8(FP), AX
	MOVL AX, (DI)
	RET

// func store64(register *byte, value uint64)
TEXT ·store64(SB), NOSPLIT, $0-16
	MOVQ register+0(FP), DI
	MOVQ value+8(FP), AX
	MOVQ AX, (DI)
	RET

// func storeCombined32(register *byte, value uint32)
TEXT ·storeCombined32(SB), NOSPLIT, $0-12
	MOVQ register+0(FP), DI
	MOVL value+8(FP), AX
	SFENCE
	MOVL AX, (DI)
	SFENCE
	RET

// func storeCombined64(register *byte, value uint64)
TEXT ·storeCombined64(SB), NOSPLIT, $0-16
	MOVQ register+0(FP), DI
	MOVQ value+8(FP), AX
	SFENCE
	MOVQ AX, (DI)
	SFENCE
	RET

// func burstLines(registers, source *byte, size int)
TEXT ·burstLines(SB), NOSPLIT, $0-24
	MOVQ registers+0(FP), DI
	MOVQ source+8(FP), SI
	MOVQ size+16(FP), CX
	SFENCE

line:
	// The loads come first, so that none can stall a half-filled buffer.
	MOVQ 0(SI), AX
	MOVQ 8(SI), BX
	MOVQ 16(SI), DX
	MOVQ 24(SI), R8
	MOVQ 32(SI), R9
	MOVQ 40(SI), R10
	MOVQ 48(SI), R11
	MOVQ 56(SI), R12
	MOVQ AX, 0(DI)
	MOVQ BX, 8(DI)
	MOVQ DX, 16(DI)
	MOVQ R8, 24(DI)
	MOVQ R9, 32(DI)
	MOVQ R10, 40(DI)
	MOVQ R11, 48(DI)
	MOVQ R12, 56(DI)
	ADDQ $64, SI
	ADDQ $64, DI
	SUBQ $64, CX
	JNZ  line
	SFENCE
	RET

// func burstWords(registers, source *byte, size int)
TEXT ·burstWords(SB), NOSPLIT, $0-24
	MOVQ registers+0(FP), DI
	MOVQ source+8(FP), SI
	MOVQ size+16(FP), CX
	XORL BX, BX

line:
	SFENCE

word:
	MOVQ  (SI)(BX*1), AX
	MOVQ  AX, (DI)(BX*1)
	ADDQ  $8, BX
	CMPQ  BX, CX
	JEQ   done
	TESTQ $63, BX
	JNZ   word
	JMP   line

done:
	SFENCE
	RET
