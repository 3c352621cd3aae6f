package cpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cuda"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

// Package cuda makes a binary dynamic, and then qemu could not run this package's tests for arm64.
func TestOnAGPUStoredMatricesFallBackToTheCPU(t *testing.T) {
	folder, _ := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	const rows, cols = 100, 64
	data, _ := randomMatrix(rand.New(rand.NewPCG(1, 2)), quant.Q4_0, rows, cols)
	m := &quant.Matrix{Type: quant.Q4_0, Rows: rows, Cols: cols, Data: weight.FromDense("table", data)}
	want, _, _, err := runTied(t, m, ebb.GiB, []int32{5, 99})
	ebbtest.Check(t, err)
	got, _, _, err := runTied(t, m, ebb.GiB, []int32{5, 99}, cuda.WithDevice(0))
	ebbtest.Check(t, err)
	ebbtest.Near(t, "on the GPU", got, want, 1e-4)
}
