//go:build !race

#include "textflag.h"

TEXT ·jump(SB), NOSPLIT, $0-16
	MOVQ kernel+0(FP), AX
	MOVQ args+8(FP), DI
	CALL AX
	VZEROUPPER
	RET

TEXT ·jumpFlushing(SB), NOSPLIT, $8-16
	MOVQ kernel+0(FP), AX
	MOVQ args+8(FP), DI
	VSTMXCSR 0(SP)
	MOVL 0(SP), BX
	ORL $0x8040, BX
	MOVL BX, 4(SP)
	VLDMXCSR 4(SP)
	CALL AX
	VLDMXCSR 0(SP)
	VZEROUPPER
	RET

TEXT ·Pause(SB), NOSPLIT, $0-0
	PAUSE
	RET
