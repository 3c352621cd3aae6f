package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestPlanSaysHowManyTokensABudgetHolds(t *testing.T) {
	t.Chdir(t.TempDir())
	m := decodertest.New("llama")
	ebbtest.Check(t, errors.Join(m.WriteFolder(".", tensor.Float32), m.WriteTokenizer(".")))
	ample := figures(t, "plan . --budget 64MiB")
	least := int64(ample["min_budget_bytes"].(float64))
	if ample["context_tokens"] != 1024.0 || ample["resident_context_tokens"] != 1024.0 || ample["streamed_bytes"] != 0.0 {
		t.Errorf("got %v", ample)
	}
	if small := figures(t, "plan . --budget 64MiB --quantize q4"); small["weight_bytes"].(float64) > ample["weight_bytes"].(float64)/2 {
		t.Errorf("got %v when quantized, and otherwise %v", small, ample)
	}
	status, stdout, _ := ebbCommand(t, fmt.Sprint("plan . --budget ", least))
	if status != 0 || !strings.Contains(stdout, "holds 32 tokens") || !strings.Contains(stdout, "from the file again") {
		t.Errorf("in the least budget: status %d and %q", status, stdout)
	}
	for _, budget := range []int64{least - 1, 1} {
		status, stdout, stderr := ebbCommand(t, fmt.Sprint("plan . --budget ", budget))
		if status == 0 || !strings.Contains(stdout, "holds 0 tokens") || !strings.Contains(stderr, fmt.Sprint(least)) {
			t.Errorf("in %d bytes: status %d, %q and %q", budget, status, stdout, stderr)
		}
	}
}
