package mem_test

import (
	"math"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/mem"
)

func guardedBlock(t *testing.T) *mem.Block {
	t.Helper()
	if !checking.On {
		t.Skip("needs -tags ebbcheck")
	}
	p, err := mem.New(mem.Config{Budget: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	b, err := p.Alloc(t.Context(), 64<<10, mem.Activations)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestCheckingBuildPoisonsFreedMemory(t *testing.T) {
	b := guardedBlock(t)
	stale := tensor.As[float32](b.Bytes())
	clear(stale)
	b.Free()
	if !math.IsNaN(float64(stale[len(stale)-1])) {
		t.Errorf("a freed block reads as %v, want NaN", stale[len(stale)-1])
	}
}

func TestCheckingBuildCatchesAWritePastTheEnd(t *testing.T) {
	b := guardedBlock(t)
	unsafe.Slice(&b.Bytes()[0], len(b.Bytes())+1)[len(b.Bytes())] = 0
	defer func() {
		if message, _ := recover().(string); !strings.Contains(message, "outside a block") {
			t.Errorf("the overrun was not caught: %q", message)
		}
	}()
	b.Free()
}
