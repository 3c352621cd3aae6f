package cuda_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cuda"
	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

func TestWithDeviceRunsTheWorkOnTheGPU(t *testing.T) {
	folder, gauges := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	// productsOnGPU squares a matrix, and returns how many products cuBLAS was given meanwhile.
	productsOnGPU := func(options ...ebb.Option) int64 {
		before := gauges.Products()
		_, s := ebbtest.Open(t, ebb.GiB, options...)
		x := ebb.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
		ebbtest.Near(t, "the square", ebbtest.Must(ebb.ToSlice[float32](s.MatMul(x, x))), []float32{7, 10, 15, 22}, 0)
		return gauges.Products() - before
	}
	if n := productsOnGPU(); n != 0 {
		t.Errorf("without the option, %d products ran on the GPU", n)
	}
	if n := productsOnGPU(cuda.WithDevice(0)); n != 1 {
		t.Errorf("with the option, %d products ran on the GPU, want 1", n)
	}
}

func TestCompiledKernelsAreKeptBetweenRuntimes(t *testing.T) {
	folder, gauges := standin.Build(t)
	cache := t.TempDir()
	t.Setenv("EBB_CUDA_PATH", folder)
	t.Setenv("XDG_CACHE_HOME", cache)
	compilations := func() int64 {
		before := gauges.Compilations()
		_, s := ebbtest.Open(t, ebb.GiB, cuda.WithDevice(0))
		ebbtest.Near(t, "the negation", ebbtest.Must(ebb.ToSlice[float32](s.Neg(ebb.FromSlice(s, []float32{1, 2}, 2)))), []float32{-1, -2}, 0)
		return gauges.Compilations() - before
	}
	cold, warm := compilations(), compilations()
	for _, file := range ebbtest.Must(filepath.Glob(cache + "/ebb/kernels/*")) {
		ebbtest.Check(t, os.Truncate(file, 40))
	}
	if damaged := compilations(); cold == 0 || warm != 0 || damaged != cold {
		t.Errorf("%d kernels were compiled at first, %d with the cache, and %d once that was damaged", cold, warm, damaged)
	}
}

func TestWithDeviceRejectsAnUnknownOrdinal(t *testing.T) {
	folder, _ := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	_, err := ebb.New(cuda.WithDevice(1))
	ebbtest.Says(t, err, "there is no GPU 1")
}

func TestWithDeviceFailsWithoutADriver(t *testing.T) {
	if driver.Load(new(driver.CUDA), nil) == nil {
		t.Skip("this machine has the NVIDIA driver")
	}
	t.Setenv("EBB_CUDA_PATH", t.TempDir())
	_, err := ebb.New(cuda.WithDevice(0))
	ebbtest.Says(t, err, "cannot load the NVIDIA driver")
	ebbtest.Says(t, err, "EBB_CUDA_PATH")
}

func TestAUsersOperatorRunsOnTheCPU(t *testing.T) {
	folder, _ := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	reverse := ebb.Operator{
		Domain: "test", Name: "Reverse",
		Shapes: func(_ ebb.Attributes, in []ebb.Operand) ([]ebb.Operand, int, error) {
			return in, 4 * in[0].Shape[0], nil
		},
		Kernel: func(_ ebb.Attributes, in, out []ebb.Operand, scratch []byte) error {
			copy(scratch, in[0].Data)
			slices.Reverse(ebb.Elements[float32](scratch))
			copy(out[0].Data, scratch)
			return nil
		},
	}
	_, s := ebbtest.Open(t, ebb.GiB, cuda.WithDevice(0), ebb.WithOperator(reverse))
	y := s.Apply("test.Reverse", nil, s.Neg(ebb.FromSlice(s, []float32{1, 2, 3}, 3)))
	ebbtest.Near(t, "the result", ebbtest.Must(ebb.ToSlice[float32](s.Mul(y, ebb.Full(s, 2.0)))), []float32{-6, -4, -2}, 0)
}
