package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// enterVersion1 moves to a copy of the folder with two small models, their data, and the checkpoints
// that the release c735eac saved after four steps on them.
func enterVersion1(t *testing.T) {
	t.Helper()
	folder := t.TempDir()
	ebbtest.Check(t, os.CopyFS(folder, os.DirFS("testdata/version1")))
	t.Chdir(folder)
}

func TestCheckpointsOfVersion1ResumeAsTheyWereMade(t *testing.T) {
	enterVersion1(t)
	for _, c := range []struct {
		name, flags, warning string
		losses               []float32 // of steps 5 to 8, from that release
	}{
		{"plain", "plain.onnx --data plain.csv", "", []float32{0.5754527, 0.8930353, 0.95550716, 0.70146346}},
		{"weights", "normalizing.onnx --data plain.csv --freeze body.*", `trained "mean", "std", "onnx::Gemm_7"`, []float32{0.75748676, 0.9020154, 0.94907105, 0.5757354}},
		{"columns", "plain.onnx --data numbered.csv", "numbered.csv", []float32{0.89095515, 0.73964465, 1.0971617, 0.55126816}},
	} {
		var losses []float32
		for _, steps := range []int{6, 8} { // the second resumes a checkpoint that this build has saved
			line := fmt.Sprintf("train %s --optimizer adam --lr 0.05 --batch 4 --steps %d --checkpoint %s.safetensors", c.flags, steps, c.name)
			_, _, stderr := ebbCommand(t, line+" --dry-run")
			if _, warning, warns := strings.Cut(stderr, "warning:"); warns != (c.warning != "") || !strings.Contains(warning, c.warning) {
				t.Errorf("%s: it says %s", c.name, stderr)
			}
			for _, loss := range figures(t, line)["losses"].([]any) {
				losses = append(losses, float32(loss.(float64)))
			}
		}
		ebbtest.Near(t, c.name, losses, c.losses, 1e-4)
	}
}

func TestTrainSaysWhatItTrainsAndInfoListsIt(t *testing.T) {
	enterVersion1(t)
	const line = "train normalizing.onnx --data plain.csv --dry-run "
	for flags, trained := range map[string]float64{
		"": 31, "--freeze body": 15, "--train head.*": 15, "--train * --freeze *.bias": 24, "--train layer:-2": 16, "--train mean --train head.bias": 6, "--freeze * --new-head": 15,
	} {
		if result := figures(t, line+flags); result["trained_parameters"] != trained || result["frozen_parameters"] != 37-trained {
			t.Errorf("with %q it finds %v", flags, result)
		}
	}
	least := int64(figures(t, line+"--optimizer adam")["min_budget_bytes"].(float64))
	status, stdout, stderr := ebbCommand(t, fmt.Sprint(line, "--optimizer adam --report r.html --budget ", least-1))
	for _, words := range []string{`31 numbers in 4 weights: "onnx::Gemm_7"`, `normalized by "mean", "std"`, fmt.Sprintf("needs at least %s (%d bytes)", size(least), least)} {
		if status != 1 || stdout != "" || !strings.Contains(stderr, words) {
			t.Errorf("it exits with %d and prints %q, and should say %s in %s", status, stdout, words, stderr)
		}
	}
	page := string(ebbtest.Must(os.ReadFile("r.html")))
	for _, words := range []string{">parameters<", ">optimizer state<", "the gradient of &#34;head.weight&#34;", ">forward pass<", ">backward pass"} {
		if !strings.Contains(page, words) {
			t.Errorf("the report lacks %s", words)
		}
	}
	expectOutputs(t, map[string]string{
		"info normalizing.onnx":                          `"onnx::Gemm_7" float32[3,4]  layer:3 Gemm "body"`,
		"train plain.onnx --data plain.csv -o plain.csv": "plain.csv is both --data and -o",
		"train plain.onnx --data plain.csv --log a.svg":  "a.svg is both --log and the plot of --log",
	})
}

func TestFineTuningAgreesWithPyTorch(t *testing.T) {
	if os.Getenv("EBB_EXPORTS") == "" {
		t.Skip("set EBB_EXPORTS=1 to export models from PyTorch, and train them there too")
	}
	command := exec.Command(ebbtest.Python(t), ebbtest.Must(filepath.Abs("testdata/finetuning.py")), ebbtest.Must(os.Executable()))
	command.Dir, command.Env = t.TempDir(), append(os.Environ(), beTheCommand+"=1")
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
