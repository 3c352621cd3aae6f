package checkpoint_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/tools/figures"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

// begin returns a training run that has every kind of state, and a function that advances it to a given step.
func begin(t *testing.T, width, batch int) (checkpoint.Training, func(steps int)) {
	rt, s := ebbtest.Open(t, 8*ebb.MiB)
	net := nn.New(rt, 1)
	objective := net.Objective(nn.Sequential(nn.Flatten, net.Linear(12, width), net.BatchNorm(width), nn.Dropout(0.3), net.Linear(width, 6)), nn.CrossEntropy)
	state := checkpoint.Training{
		Weights: net.Tensors(), Runtime: rt,
		Optimizer: ebbtest.Must(optim.New(rt, net.Parameters(), optim.Config{Method: optim.AdamW{}, Rate: 0.01, Schedule: optim.Cosine(12)})),
		Data:      ebbtest.Must(data.NewLoader(s, figures.Set{Examples: 20, Side: 2}, data.Config{Batch: batch, Shuffle: true})),
	}
	t.Cleanup(func() {
		state.Data.Close()
		ebbtest.Check(t, state.Optimizer.Close())
		ebbtest.Check(t, net.Close())
	})
	return state, func(steps int) {
		for state.Optimizer.Steps() < steps {
			ebbtest.Must(state.Optimizer.Step(s, objective, ebbtest.Must(state.Data.Next())...))
		}
	}
}

func saved(t *testing.T, state checkpoint.Training) []byte {
	file := t.TempDir() + "/c"
	ebbtest.Check(t, state.Save(file))
	return ebbtest.Must(os.ReadFile(file))
}

func TestAResumedRunEqualsAnUnbrokenOne(t *testing.T) {
	unbroken, advance := begin(t, 4, 8)
	var along [][]byte
	for step := range 10 {
		advance(step)
		along = append(along, saved(t, unbroken))
	}
	for step, file := range along {
		resumed, advance := begin(t, 4, 8)
		ebbtest.Check(t, resumed.Load(ebbtest.Write(t, t.TempDir()+"/c", file)))
		advance(9)
		if !bytes.Equal(saved(t, resumed), along[9]) {
			t.Errorf("resuming after step %d gives other bits", step)
		}
	}
}

func TestVersion1StillOpens(t *testing.T) {
	state, _ := begin(t, 4, 8)
	ebbtest.Check(t, state.Load("testdata/version1.safetensors"))
	if state.Optimizer.Steps() != 5 || state.Data.Position() != 5 || !bytes.Equal(saved(t, state), ebbtest.Must(os.ReadFile("testdata/version1.safetensors"))) {
		t.Error("some of the checkpoint was lost")
	}
}

func TestAnUnsuitableCheckpointChangesNothing(t *testing.T) {
	state, advance := begin(t, 4, 8)
	good := string(saved(t, state))
	wider, _ := begin(t, 5, 8)
	larger, _ := begin(t, 4, 9)
	advance(2)
	before := saved(t, state)
	for file, want := range map[string]string{
		"hello, world":           "not a safetensors file",
		good[:40]:                "cut short",
		good[:len(good)-1]:       "cut short",
		string(saved(t, wider)):  "should be float32[4]",
		string(saved(t, larger)): "batches of 9",
		string(saved(t, checkpoint.Training{Weights: state.Weights})):      "cannot resume",
		strings.Replace(good, `"ebb.version":"1"`, `"ebb.version":"2"`, 1): "upgrade ebb",
	} {
		ebbtest.Says(t, state.Load(ebbtest.Write(t, t.TempDir()+"/c", file)), want)
	}
	if !bytes.Equal(saved(t, state), before) {
		t.Error("the training has changed")
	}
}

func TestPythonReadsACheckpoint(t *testing.T) {
	python := ebbtest.Python(t)
	state, _ := begin(t, 4, 8)
	const script = `import sys, safetensors.numpy as s; t = s.load_file(sys.argv[1]); print(t["batchnorm0.weight"], t["optimizer.square.linear0.weight"].shape)`
	out, err := exec.Command(python, "-c", script, ebbtest.Write(t, t.TempDir()+"/c", saved(t, state))).CombinedOutput()
	if string(out) != "[1. 1. 1. 1.] (4, 12)\n" {
		t.Errorf("got %s (%v)", out, err)
	}
}
