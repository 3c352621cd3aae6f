package text_test

import (
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cuda"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

func TestOnAGPUAttentionRunsOnTheCPU(t *testing.T) {
	folder, gauges := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	f, texts := newFixture(t, "bert", noHead, 8), []string{"a b", words(1, 9)}
	m := load(t, f.folder, ebb.GiB, cuda.WithDevice(0))
	for i, e := range ebbtest.Must(m.Embed(t.Context(), texts)) {
		ebbtest.Near(t, texts[i], e.Vector, f.expect(m, texts[i]), 1e-4)
	}
	if onCPU := ebbtest.Must(m.OnCPU(t.Context())); !slices.Contains(onCPU, "PackedAttention") || gauges.Products() == 0 {
		t.Errorf("%v ran on the CPU, and %d products on the GPU", onCPU, gauges.Products())
	}
}
