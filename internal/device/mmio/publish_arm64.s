//go:build !race

#include "textflag.h"

// Loads are ordered too: a consumer index lets the device overwrite the entries
// that were just read.
#define OUTER_ALL $3

// func publish32(word *uint32, value uint32)
TEXT ·publish32(SB), NOSPLIT, $0-12
	MOVD  word+0(FP), R0
	MOVWU value+8(FP), R1
	DMB   OUTER_ALL
	MOVW  R1, (R0)
	RET

// func publish64(word *uint64, value uint64)
TEXT ·publish64(SB), NOSPLIT, $0-16
	MOVD word+0(FP), R0
	MOVD value+8(FP), R1
	DMB  OUTER_ALL
	MOVD R1, (R0)
	RET
