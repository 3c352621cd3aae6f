package main

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/gopxl/beep/v2"
	"github.com/gopxl/beep/v2/generators"
	"github.com/gopxl/beep/v2/wav"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestSpeechIsFoundAndAToneIsNot(t *testing.T) {
	model, dir := ebbtest.Models(t)+"/weights/silero_vad.onnx", t.TempDir()
	if err := exec.Command("espeak-ng", "-w", dir+"/said.wav", "the tide goes out at seven in the morning").Run(); err != nil {
		t.Skip("needs espeak-ng: ", err)
	}
	said, format, err := wav.Decode(ebbtest.Must(os.Open(dir + "/said.wav")))
	ebbtest.Check(t, err)
	defer said.Close()
	second, file := format.SampleRate.N(time.Second), ebbtest.Must(os.Create(filepath.Join(dir, "all.wav")))
	defer file.Close()
	tone := beep.Take(second, ebbtest.Must(generators.SineTone(format.SampleRate, 440)))
	format.NumChannels = 2
	ebbtest.Check(t, wav.Encode(file, beep.Seq(generators.Silence(2*second), said, generators.Silence(second), tone), format))
	ebbtest.Must(file.Seek(0, 0))

	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	spans, end := ebbtest.Must(speech(t.Context(), rt, model, file)), 2+float64(said.Len())/float64(second)
	if len(spans) != 1 || math.Abs(spans[0].from-2) > 0.2 || math.Abs(spans[0].to-end) > 0.5 {
		t.Errorf("got %v, want one span from 2 to %.2f", spans, end)
	}
}
