#include "go_asm.h"
#include "textflag.h"

// enter is a C function of one *call. The function that it jumps to returns to its caller.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ call_function(DI), AX
	MOVQ call_args+16(DI), DX
	MOVQ call_args+8(DI), SI
	MOVQ call_args+0(DI), DI
	JMP  AX

GLOBL ·enterAddress(SB), NOPTR|RODATA, $8
DATA ·enterAddress(SB)/8, $enter<>(SB)
