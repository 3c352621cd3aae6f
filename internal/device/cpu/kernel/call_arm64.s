//go:build !race

#include "textflag.h"

TEXT ·jump(SB), NOSPLIT, $0-16
	MOVD kernel+0(FP), R1
	MOVD args+8(FP), R0
	CALL (R1)
	RET

// Arm cores multiply denormals at full speed, so there is nothing to switch.
TEXT ·jumpFlushing(SB), NOSPLIT, $0-16
	JMP ·jump(SB)

TEXT ·Pause(SB), NOSPLIT, $0-0
	YIELD
	RET
