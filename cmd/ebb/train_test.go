package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// enterSchool moves to a folder with two linear layers, and examples whose class is the larger of two numbers.
func enterSchool(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	x, first, second := s.Input("x"), s.Weights(2, 8), s.Weights(8, 2)
	x.Type, first.Name, second.Name = tensor.Float32, "body/0.weight", "head.weight"
	s.Outputs = []*graph.Value{s.Do("MatMul", s.Do("MatMul", x, first), second)}
	write(t, "m.onnx", graphtest.Encode(&s.Graph))
	s.Outputs[0].Name = "scores"
	s.Outputs = []*graph.Value{s.Do("Softmax", s.Outputs[0])}
	write(t, "softmax.onnx", graphtest.Encode(&s.Graph))

	examples, labels := graphtest.Normal(s.Random, 1, 50, 2), make([]uint8, 50)
	for i := range labels {
		if pair := tensor.As[float32](examples.Data)[2*i:]; pair[1] > pair[0] {
			labels[i] = 1
		}
	}
	var file bytes.Buffer
	a := npy.NewArchive(&file)
	if err := errors.Join(a.Add("x", examples), a.Add("label", tensor.Vector(labels...)), a.Add("few", tensor.Ints(1)),
		a.Add("large", tensor.Vector(bytes.Repeat([]byte{2}, 50)...)), a.Close()); err != nil {
		t.Fatal(err)
	}
	write(t, "d.npz", file.Bytes())
}

func lossesOf(t *testing.T, flags string) (losses []float64) {
	t.Helper()
	for _, loss := range figures(t, "train --data d.npz "+flags)["losses"].([]any) {
		losses = append(losses, loss.(float64))
	}
	return losses
}

func TestTrainLowersTheLossAndSavesWhereItGotTo(t *testing.T) {
	enterSchool(t)
	for _, flags := range []string{"--optimizer sgd --momentum 0.5 --lr 0.2", "--optimizer adamw --lr 0.05 --schedule cosine", "--loss mse --label x --lr 0.1 --clip-norm 1"} {
		if losses := lossesOf(t, "m.onnx --batch 16 --epochs 8 "+flags); len(losses) != 32 || losses[30] > losses[0]/3 {
			t.Errorf("%s: %v", flags, losses)
		}
	}
	const plain = " --batch 50 --no-shuffle --lr 0.1 "
	straight := lossesOf(t, "m.onnx --steps 3"+plain)
	lossesOf(t, "m.onnx --steps 2 -o two.onnx --report r.html"+plain)
	if resumed := lossesOf(t, "two.onnx --steps 1"+plain); resumed[0] != straight[2] {
		t.Errorf("from the saved model the loss is %v, want %v", resumed, straight[2])
	}
	if probable := lossesOf(t, "softmax.onnx --steps 3"+plain); fmt.Sprintf("%.4f", probable) != fmt.Sprintf("%.4f", straight) {
		t.Errorf("with a Softmax at the end the losses are %v, want %v", probable, straight)
	}
	if page, _ := os.ReadFile("r.html"); !strings.Contains(string(page), "parameters, their state") {
		t.Errorf("the report is %s", page)
	}
	if first := lossesOf(t, "m.onnx --batch 8"); !reflect.DeepEqual(first, lossesOf(t, "m.onnx --batch 8")) || reflect.DeepEqual(first, lossesOf(t, "m.onnx --batch 8 --seed 1")) {
		t.Error("the shuffling should follow from the seed")
	}
}

func TestFrozenWeightsKeepTheirBytes(t *testing.T) {
	enterSchool(t)
	lossesOf(t, "m.onnx --freeze body* -o out.onnx")
	before, _ := os.ReadFile("m.onnx")
	after, _ := os.ReadFile("out.onnx")
	if head := bytes.Index(before, []byte("head.weight")); len(after) != len(before) || !bytes.Equal(before[:head], after[:head]) || bytes.Equal(before, after) {
		t.Error("just the head should have changed")
	}
}

func TestTrainNamesItsFaultsAndWritesNothing(t *testing.T) {
	enterSchool(t)
	for flags, want := range map[string]string{
		"--loss mse --label x --lr 1e6 --steps 9": "1 step 3: the loss is not finite",
		"--label y":        `1 no array "y"`,
		"--label few":      "1 same number of examples",
		"--label large":    "1 index 2 is out of range for an axis of 2",
		"--loss mse":       "1 labels should have shape [32,2]",
		"--freeze tail*":   `1 no weight matches "tail*"`,
		"--freeze *":       "1 no float32 weights left",
		"--lr -1":          "1 the rate must be",
		"--optimizer best": "2 one of [adam adamw rmsprop sgd]",
		"--batch 0":        "2 from 1",
	} {
		status, _, stderr := ebbCommand(t, "train m.onnx --data d.npz -o out.onnx "+flags)
		if _, err := os.Stat("out.onnx"); fmt.Sprint(status) != want[:1] || !strings.Contains(stderr, want[2:]) || err == nil {
			t.Errorf("%s: got %d %s, want %s", flags, status, stderr, want)
		}
	}
}

func TestTrainTakesATable(t *testing.T) {
	enterSchool(t)
	write(t, "d.csv", []byte("a;b;larger\n"+strings.Repeat("0,5;1;second\n1;-0,5;first\n", 8)))
	if losses := figures(t, "train m.onnx --data d.csv --steps 20 --lr 0.3")["losses"].([]any); losses[19].(float64) > losses[0].(float64)/3 {
		t.Errorf("the losses are %v", losses)
	}
}
