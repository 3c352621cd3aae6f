// Package cuda runs a runtime on an NVIDIA GPU. It needs no cgo, but a program that imports
// it is linked dynamically.
//
//	rt, err := ebb.New(cuda.WithDevice(0), ebb.WithBudget(2*ebb.GiB))
//
// It needs Linux, NVIDIA's driver, and NVRTC and cuBLAS of CUDA 12 or 13. It looks for them in
// the folders that EBB_CUDA_PATH lists, and then where the system does.
//
// It has been tested against a stand-in for the driver, and has not yet run on hardware.
package cuda

import (
	"os"
	"path/filepath"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/gpu"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/run/settings"
)

// WithDevice puts all of a runtime's tensors and work on a GPU, counted from 0. The budget is
// then of the GPU's memory, and by default is what that has free. An operator with no GPU
// kernel runs on the CPU, and [ebb.Plan.OnCPU] names it.
func WithDevice(ordinal int) ebb.Option {
	config := gpu.Config{Config: card.Config{Ordinal: ordinal, Folders: filepath.SplitList(os.Getenv("EBB_CUDA_PATH"))}}
	return func(s *settings.Settings) {
		s.Open = func(cpu device.Device) (device.Device, error) { return gpu.Open(config, cpu) }
	}
}
