//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// With every step saved, a signal mostly comes during a save.
func TestTrainingGoesOnAfterCtrlCOrAKillToTheSameBits(t *testing.T) {
	enterSchool(t)
	const line = "train m.onnx --data d.npz --batch 8 --steps 150 --optimizer adam --schedule cosine"
	figures(t, line+" -o unbroken.onnx")
	const resuming = line + " -o resumed.onnx --checkpoint c.safetensors --checkpoint-every 0s"
	interrupted := 0
	for _, signal := range []os.Signal{os.Interrupt, os.Kill, os.Kill, os.Interrupt, os.Kill} {
		before, _ := os.ReadFile("c.safetensors")
		command := exec.Command(ebbtest.Must(os.Executable()), strings.Fields(resuming)...)
		var output bytes.Buffer
		command.Env, command.Stderr = append(os.Environ(), beTheCommand+"=1"), &output
		ebbtest.Check(t, command.Start())
		for now, began := before, time.Now(); bytes.Equal(now, before) && time.Since(began) < 10*time.Second; now, _ = os.ReadFile("c.safetensors") {
			time.Sleep(100 * time.Microsecond)
		}
		_ = command.Process.Signal(signal)
		if command.Wait() == nil {
			break
		}
		interrupted++
		if signal == os.Interrupt && !strings.Contains(output.String(), "saved c.safetensors") {
			t.Errorf("Ctrl-C gave %s", &output)
		}
	}
	figures(t, resuming)
	if !bytes.Equal(ebbtest.Must(os.ReadFile("resumed.onnx")), ebbtest.Must(os.ReadFile("unbroken.onnx"))) {
		t.Errorf("the weights differ after %d interruptions", interrupted)
	}
}
