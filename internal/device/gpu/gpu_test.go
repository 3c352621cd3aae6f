package gpu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/gpu"
	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

// With this set, the tests use GPU 0 and not the stand-in.
var hardware = os.Getenv("EBB_TEST_GPU") != ""

var compiled sync.Map // each source so far

// onGPU returns the option for a device. The test fails if it misuses the stand-in, or leaves anything open.
func onGPU(t *testing.T, config gpu.Config) ebb.Option {
	config.Folders = filepath.SplitList(os.Getenv("EBB_CUDA_PATH"))
	config.Compiling = func(source string) { compiled.Store(source, true) }
	if !hardware {
		folder, gauges := standin.Build(t)
		config.Folders = []string{folder}
		open, faults := gauges.Open(), gauges.Faults()
		t.Cleanup(func() {
			if gauges.Open() != open || gauges.Faults() != faults {
				t.Errorf("it left %d objects open, and misused the driver %d times", gauges.Open()-open, gauges.Faults()-faults)
			}
		})
	}
	return func(s *settings.Settings) {
		s.Open = func(cpu device.Device) (device.Device, error) { return gpu.Open(config, cpu) }
	}
}

// onStandIn is for tests that need to know how late the streams run.
func onStandIn(t *testing.T) *standin.Gauges {
	if hardware {
		t.Skip("it is a test with the stand-in")
	}
	_, gauges := standin.Build(t)
	return gauges
}

func seeds(limit uint64) uint64 {
	if testing.Short() {
		return limit / 5
	}
	return limit
}

func TestKernels(t *testing.T) {
	onGPU(t, gpu.Config{})
	t.Run("agree with the CPU on random graphs", testRandomGraphs)
	t.Run("agree with the CPU on gradients", testGradients)
	t.Run("agree with the CPU on training", testTraining)
	t.Run("pass ONNX's suite as the CPU does", testSuite)
	t.Run("compile", testCompiling)
}

// testCompiling gives the real NVRTC each variant of each kernel that the tests before it have run.
func testCompiling(t *testing.T) {
	if hardware || testing.Short() {
		t.Skip("a GPU has compiled them already, or -short is set")
	}
	_, libraries := standin.Toolkit(t)
	var nvrtc driver.NVRTC
	ebbtest.Check(t, driver.Load(&nvrtc, []string{libraries}))
	var sources []string
	for source := range compiled.Range {
		sources = append(sources, source.(string))
	}
	for _, file := range ebbtest.Must(os.ReadDir("kernels")) {
		if !slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, fmt.Sprintf("#line 1 %q", file.Name())) }) {
			t.Errorf("no test runs %s", file.Name())
		}
	}
	var targets sync.WaitGroup
	for _, capability := range []int{80, 90} {
		targets.Go(func() {
			for _, source := range sources {
				if cubin, err := nvrtc.Build(source, capability); err != nil || !strings.HasPrefix(string(cubin), "\x7fELF") {
					t.Errorf("%v\n%s", err, strings.Split(source, "#line")[0])
					return
				}
			}
		})
	}
	targets.Wait()
	t.Logf("%d variants compile for sm_80 and sm_90", len(sources))
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	onStandIn(t)
	folder, _ := standin.Build(t)
	open := func(ordinal int, folder string) error {
		config := gpu.Config{}
		config.Ordinal, config.Folders = ordinal, []string{folder}
		_, err := gpu.Open(config, nil)
		return err
	}
	ebbtest.Says(t, open(3, folder), "there is no GPU 3")
	partial := t.TempDir()
	ebbtest.Check(t, os.Symlink(filepath.Join(folder, "libcuda.so.1"), filepath.Join(partial, "libcuda.so.1")))
	if driver.Load(new(driver.BLAS), nil) != nil { // or else the system has it
		ebbtest.Says(t, open(0, partial), "cannot load cuBLAS (libcublas.so.12")
	}
}
