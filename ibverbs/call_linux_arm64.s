#include "go_asm.h"
#include "textflag.h"

// enter is a C function of one *call. The function that it jumps to returns to its caller.
// Branch target identification lets a jump into a function come only through R16 or R17.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0
	MOVD call_function(R0), R16
	MOVD call_args+16(R0), R2
	MOVD call_args+8(R0), R1
	MOVD call_args+0(R0), R0
	JMP  (R16)

GLOBL ·enterAddress(SB), NOPTR|RODATA, $8
DATA ·enterAddress(SB)/8, $enter<>(SB)
