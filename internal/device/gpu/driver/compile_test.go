package driver_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestTheNVRTCOfPyTorchsWheelsCompiles(t *testing.T) {
	folders := []string{os.Getenv("EBB_NVRTC_WHEEL")}
	if folders[0] == "" {
		t.Skip("needs in EBB_NVRTC_WHEEL the lib folder of the wheel nvidia-cuda-nvrtc 13")
	}
	const source = `extern "C" __global__ void run(float* x) { x[threadIdx.x] = expf(x[0]); }`
	var nvrtc driver.NVRTC
	ebbtest.Check(t, nvrtc.LoadFor(75, folders))
	if code, err := nvrtc.Build(source, 75); err != nil || !bytes.HasPrefix(code, []byte("\x7fELF")) {
		t.Errorf("got %.4q, with error %v", code, err)
	}
	if err := nvrtc.LoadFor(70, folders); err != nil {
		ebbtest.Says(t, err, "NVRTC 12, the last that compiles for sm_70")
	} else { // the system has version 12
		ebbtest.Must(nvrtc.Build(source, 70))
	}
}
