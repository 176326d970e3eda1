#include "textflag.h"

// A device is in the outer shareable domain, which Go's atomics do not cover.
#define OUTER_LOADS $1
#define OUTER_STORES $2
#define SYSTEM_STORES $14

// func store32(register *byte, value uint32)
TEXT ·store32(SB), NOSPLIT, $0-12
	MOVD  register+0(FP), R0
	MOVWU value+8(FP), R1
	DMB   OUTER_STORES
	MOVW  R1, (R0)
	RET

// func store64(register *byte, value uint64)
TEXT ·store64(SB), NOSPLIT, $0-16
	MOVD register+0(FP), R0
	MOVD value+8(FP), R1
	DMB  OUTER_STORES
	MOVD R1, (R0)
	RET

// func storeCombined32(register *byte, value uint32)
TEXT ·storeCombined32(SB), NOSPLIT, $0-12
	MOVD  register+0(FP), R0
	MOVWU value+8(FP), R1
	DSB   SYSTEM_STORES
	MOVW  R1, (R0)
	DSB   SYSTEM_STORES
	RET

// func storeCombined64(register *byte, value uint64)
TEXT ·storeCombined64(SB), NOSPLIT, $0-16
	MOVD register+0(FP), R0
	MOVD value+8(FP), R1
	DSB  SYSTEM_STORES
	MOVD R1, (R0)
	DSB  SYSTEM_STORES
	RET

// func burstLines(registers, source *byte, size int)
TEXT ·burstLines(SB), NOSPLIT, $0-24
	MOVD registers+0(FP), R0
	MOVD source+8(FP), R1
	MOVD size+16(FP), R2
	DSB  SYSTEM_STORES

line:
	// One store a line gives the processor its best chance to send it whole.
	VLD1.P 64(R1), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST1   [V0.D2, V1.D2, V2.D2, V3.D2], (R0)
	ADD    $64, R0
	SUBS   $64, R2
	BNE    line
	DSB    SYSTEM_STORES
	RET

// func burstWords(registers, source *byte, size int)
TEXT ·burstWords(SB), NOSPLIT, $0-24
	MOVD registers+0(FP), R0
	MOVD source+8(FP), R1
	MOVD size+16(FP), R2
	MOVD ZR, R3

line:
	DSB SYSTEM_STORES

word:
	MOVD (R1)(R3), R4
	MOVD R4, (R0)(R3)
	ADD  $8, R3
	CMP  R2, R3
	BEQ  done
	TST  $63, R3
	BNE  word
	B    line

done:
	DSB SYSTEM_STORES
	RET

// func toDevice()
TEXT ·toDevice(SB), NOSPLIT, $0-0
	DMB OUTER_STORES
	RET

// func fromDevice()
TEXT ·fromDevice(SB), NOSPLIT, $0-0
	DMB OUTER_LOADS
	RET
