package main

import (
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestOnlyLeavesOutTheOtherOutputs(t *testing.T) {
	t.Chdir(t.TempDir())
	g := ebbtest.Must(graphtest.Parse("input x float32[1]\nsmall = Neg(x)\nhuge = Expand(x, [10000000])\nreturn small, huge"))
	write(t, "m.onnx", graphtest.Encode(g))
	for _, line := range []string{"run m.onnx -i x=1 -o y.npy", "plan m.onnx -i x=1", "bench m.onnx -i x=1 --time 1ms"} {
		line += " --budget 1MiB"
		figures(t, line+" --only small")
		if status, _, _ := ebbCommand(t, line); status != 1 {
			t.Errorf("ebb %s: status %d, though all the outputs cannot fit", line, status)
		}
		if status, _, stderr := ebbCommand(t, line+" --only other"); status != 1 || !strings.Contains(stderr, `no output "other"`) {
			t.Errorf("ebb %s --only other: status %d: %s", line, status, stderr)
		}
	}
}
