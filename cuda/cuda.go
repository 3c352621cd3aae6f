// Package cuda runs a runtime on an NVIDIA GPU. It needs no cgo, but a program that imports
// it is linked dynamically.
//
//	rt, err := ebb.New(cuda.WithDevice(0), ebb.WithBudget(2*ebb.GiB))
//
// It needs Linux, NVIDIA's driver, and NVRTC and cuBLAS of CUDA 12 or 13. It looks for them in
// the folders that EBB_CUDA_PATH lists, and then on the system's library path.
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

// WithDevice puts all of a runtime's tensors and work on the GPU with the given ordinal, counted from
// 0. The budget then applies to the GPU's memory, and defaults to nearly all that is free. If the GPU
// cannot be opened, [ebb.New] returns an error that says why. An operator with no GPU kernel runs on
// the CPU, and [ebb.Plan.OnCPU] lists it.
func WithDevice(ordinal int) ebb.Option {
	config := gpu.Config{Config: card.Config{Ordinal: ordinal, Folders: filepath.SplitList(os.Getenv("EBB_CUDA_PATH"))}}
	if cache, err := os.UserCacheDir(); err == nil {
		config.CacheFolder = filepath.Join(cache, "ebb", "kernels")
	}
	return func(s *settings.Settings) {
		s.Open = func(cpu device.Device) (device.Device, error) { return gpu.Open(config, cpu) }
	}
}
