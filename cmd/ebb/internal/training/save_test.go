package training

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func files(output, checkpoint string) func(*trial) {
	return func(r *trial) { r.Output, r.Checkpoint = output, checkpoint }
}

func TestAFinishedJobRunAgainSavesTheSameModel(t *testing.T) {
	enter(t, noisy)
	succeed(t, files("first.onnx", "c"))
	if r := succeed(t, files("second.onnx", "c")); r.losses != nil {
		t.Errorf("it took more steps: %v", r.losses)
	}
	expectSameFiles(t, "first.onnx", "second.onnx")
	expectFolder(t, "c", "first.onnx", "m.onnx", "second.onnx")
}

func TestAnInterruptedJobWithNoCheckpointSavesOne(t *testing.T) {
	enter(t, noisy)
	succeed(t, files("unbroken.onnx", ""))
	for _, name := range []string{"out.checkpoint.safetensors", "out.checkpoint2.safetensors"} {
		fail(t, "add --checkpoint "+name, func(r *trial) { r.Output, r.afterStep = "out.onnx", stopAfter(7) })
	}
	expectFolder(t, "m.onnx", "out.checkpoint.safetensors", "out.checkpoint2.safetensors", "unbroken.onnx")
	if r := succeed(t, files("out.onnx", "out.checkpoint.safetensors")); len(r.losses) != 8 {
		t.Errorf("it took %d more steps", len(r.losses))
	}
	expectSameFiles(t, "out.onnx", "unbroken.onnx")
}

func TestAnUnreadableExampleLosesNoStep(t *testing.T) {
	enter(t, "input x float32[1,4] return MatMul(Dropout(MatMul(x, weight[4,64]), 0.25, bool{1}), weight[64,3])")
	for accumulate, saved := range map[int]string{1: "after step 3", 2: "after step 1"} {
		with := func(output, checkpoint string, unreadable int64) func(*trial) {
			return func(r *trial) {
				r.Output, r.Checkpoint, r.Shuffle, r.Accumulate = output, checkpoint, false, accumulate
				r.data.Training.(*points).unreadable.Store(unreadable)
			}
		}
		succeed(t, with("unbroken.onnx", "", 0))
		_, err := try(t, with("out.onnx", "", 30))
		if ebbtest.Says(t, err, saved); !errors.Is(err, errUnreadable) {
			t.Errorf("the cause is lost: %v", err)
		}
		succeed(t, with("out.onnx", "out.checkpoint.safetensors", 0))
		expectSameFiles(t, "out.onnx", "unbroken.onnx")
		ebbtest.Check(t, os.Remove("out.checkpoint.safetensors"))
	}
}

// removing makes a folder unusable after the first step, as if its disk had filled.
func removing(t *testing.T, folder string, change func(*trial)) func(*trial) {
	return func(r *trial) {
		ebbtest.Check(t, os.MkdirAll(folder, 0o700))
		change(r)
		r.afterStep = func(int, func()) { ebbtest.Check(t, os.RemoveAll(folder)) }
	}
}

func TestAFileThatCannotBeWrittenAtTheEndLosesNoStep(t *testing.T) {
	enter(t, noisy)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	succeed(t, files("unbroken.onnx", ""))

	r := fail(t, "the model is saved in a.onnx", removing(t, "full", func(r *trial) { r.Output, r.Checkpoint, r.Interval = "a.onnx", "full/c", 0 }))
	if len(r.warnings) == 0 || !strings.Contains(r.warnings[0], "training goes on") {
		t.Errorf("the warnings are %q", r.warnings)
	}
	fail(t, "saved c after step 15", removing(t, "full", files("full/b.onnx", "c")))
	succeed(t, files("b.onnx", "c"))
	fail(t, "move it to a safe place", removing(t, "full", files("full/c.onnx", "full/c")))
	if r := succeed(t, files("c.onnx", ebbtest.Must(filepath.Glob(temporary + "/ebb-train-*/*"))[0])); r.losses != nil {
		t.Errorf("it took more steps: %v", r.losses)
	}
	for _, file := range []string{"a.onnx", "b.onnx", "c.onnx"} {
		expectSameFiles(t, file, "unbroken.onnx")
	}
}

func TestALossThatIsNotFiniteLeavesTheCheckpoint(t *testing.T) {
	enter(t, "input x float32[1,4] return MatMul(MatMul(x, weight[4,8]), weight[8,3])")
	succeed(t, func(r *trial) { r.Checkpoint, r.Steps = "c", 2 })
	before := contents("c")
	fail(t, "not finite", func(r *trial) { r.Checkpoint, r.Optimizer.Rate = "c", 1e30 })
	if contents("c") != before {
		t.Error("the checkpoint has the weights that diverged")
	}
}

func TestWeightsThatDivergeInTheLastStepAreNotSaved(t *testing.T) {
	enter(t, perceptron)
	succeed(t, func(r *trial) { r.Output, r.Checkpoint, r.Steps = "out.onnx", "c", 2 })
	before := contents("c") + contents("out.onnx")
	for _, ending := range []func(*trial){
		func(r *trial) { r.Steps = 3 },
		func(r *trial) { r.Steps, r.Output = 3, "" },
		func(r *trial) { r.afterStep = stopAfter(3) },
		func(r *trial) { r.Interval = 0 },
	} {
		fail(t, "finite", func(r *trial) { r.Output, r.Checkpoint, r.Optimizer.Rate = "out.onnx", "c", 1e39; ending(r) })
		if contents("c")+contents("out.onnx") != before {
			t.Fatal("the weights that diverged were saved")
		}
	}
}

func TestAWeightThatWasNeverFiniteIsSaved(t *testing.T) {
	enter(t, "input x float32[1,4] return MatMul(Tanh(Add(MatMul(x, weight[4,8]), weight[8])), weight[8,3])")
	rt, s := ebbtest.Open(t, ebb.MiB)
	weights := ebbtest.Must(rt.LoadTrainable(t.Context(), "m.onnx", nil)).Tensors()
	for name, w := range weights {
		if len(w.Shape()) == 1 {
			weights[name] = ebb.Full(s, float32(math.Inf(-1)), 8)
		}
	}
	ebbtest.Check(t, checkpoint.Training{Weights: weights}.Save("w.safetensors"))
	succeed(t, files("out.onnx", "w.safetensors"))
	expectFolder(t, "m.onnx", "out.onnx", "w.checkpoint.safetensors", "w.safetensors")
}

func TestADryRunChecksTheOutputs(t *testing.T) {
	enter(t, perceptron)
	fail(t, "cannot write", func(r *trial) { r.DryRun, r.Output = true, "missing/out.onnx" })
	fail(t, "cannot write", func(r *trial) { r.DryRun, r.Log = true, "missing/log.csv" })
}

func TestACheckpointResumesOnlyTheRunThatMadeIt(t *testing.T) {
	enter(t, perceptron)
	other := []byte(contents("m.onnx"))
	other[100] ^= 1 // in the first layer's weights
	ebbtest.Write(t, "other.onnx", other)
	begun := func(r *trial) { r.Checkpoint, r.task.Freeze, r.data.Fingerprint = "c", []string{"layer:1"}, "as usual" }
	succeed(t, func(r *trial) { begun(r); r.Steps = 2 })
	before := contents("c")
	for words, change := range map[string]func(*trial){
		"other frozen weights":     func(r *trial) { r.task.File = "other.onnx" },
		"choice of frozen weights": func(r *trial) { r.task.Freeze = nil },
		"other examples":           func(r *trial) { r.data.Fingerprint = "scaled" },
		"--accumulate":             func(r *trial) { r.Accumulate = 2 },
	} {
		fail(t, words, func(r *trial) { begun(r); change(r) })
	}
	if contents("c") != before || len(succeed(t, begun).losses) != 13 {
		t.Error("the refused runs have changed the checkpoint")
	}
}

func TestTwoRunsCannotShareACheckpoint(t *testing.T) {
	enter(t, perceptron)
	succeed(t, func(r *trial) {
		r.Checkpoint, r.Steps = "c", 1
		r.afterStep = func(int, func()) {
			if _, err := try(t, files("", "./c")); !errors.Is(err, checkpoint.ErrInUse) {
				t.Errorf("the second run gives %v", err)
			}
		}
	})
	succeed(t, files("", "c"))
	expectFolder(t, "c", "m.onnx")
}

func TestWhatAKilledRunLeftIsRemoved(t *testing.T) {
	enter(t, perceptron)
	for _, name := range []string{".ebb-5f3a9c", ".c.lock", ".ebb-notes"} {
		ebbtest.Write(t, name, "some bytes")
	}
	succeed(t, files("", "c"))
	expectFolder(t, ".ebb-notes", "c", "m.onnx")
}

func TestAFileOfWeightsStartsARunAndIsKept(t *testing.T) {
	enter(t, perceptron)
	succeed(t, files("trained.onnx", ""))
	rt, s := ebbtest.Open(t, ebb.MiB)
	weights := ebbtest.Must(rt.LoadTrainable(t.Context(), "trained.onnx", nil)).Tensors()
	weights["unknown"] = ebb.Full[float32](s, 1, 2)
	ebbtest.Check(t, checkpoint.Training{Weights: weights}.Save("w.safetensors"))
	before := contents("w.safetensors")

	want := succeed(t, func(r *trial) { r.task.File = "trained.onnx" }).losses
	first := succeed(t, func(r *trial) { r.Checkpoint, r.Steps = "w.safetensors", 4 })
	got := slices.Concat(first.losses, succeed(t, files("", "w.safetensors")).losses)
	if !slices.Equal(got, want) || contents("w.safetensors") != before || !strings.Contains(strings.Join(first.warnings, ""), `"unknown"`) {
		t.Errorf("the losses are %v, want %v, and the warnings are %q", got, want, first.warnings)
	}
	expectFolder(t, "m.onnx", "trained.onnx", "w.checkpoint.safetensors", "w.safetensors")
}
