package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// writeIdentity writes a model whose output y is its input x.
func writeIdentity(t *testing.T, file string, of tensor.DType, shape ...int) {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Identity", nil, g.Input("x"))}
	g.Outputs[0].Name = "y"
	write(t, file, ebbtest.Must(onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{{Type: of, Shape: append([]int{}, shape...)}}}, 21)))
}

func writePNG(t *testing.T, name string, p image.Image) {
	var file bytes.Buffer
	ebbtest.Check(t, png.Encode(&file, p))
	write(t, name, file.Bytes())
}

func expectOutputs(t *testing.T, wants map[string]string) {
	t.Helper()
	for line, want := range wants {
		if _, stdout, stderr := ebbCommand(t, line); !strings.Contains(stdout+stderr, want) {
			t.Errorf("%s gave %s%s, want %s", line, stdout, stderr, want)
		}
	}
}

func TestValuesShapesAndFoldersOnTheCommandLine(t *testing.T) {
	t.Chdir(t.TempDir())
	writeIdentity(t, "scalar/model.onnx", tensor.Float32)
	writeIdentity(t, "half", tensor.Float16, 1)
	writeIdentity(t, "ids", tensor.Int64, -1, -1)
	writeIdentity(t, "column", tensor.Uint8, -1, 1)
	writeIdentity(t, "flags", tensor.Bool, -1)
	writeIdentity(t, "words", tensor.String, -1)
	var seven bytes.Buffer
	ebbtest.Check(t, npy.Write(&seven, tensor.Of[float32](tensor.Shape{}, 7)))
	write(t, "3", seven.Bytes())
	expectOutputs(t, map[string]string{
		"run scalar/ -i x=0.5":           "float32[]  0.5",
		"run scalar -i -1e-3":            "float32[]  -0.001",
		"run scalar -i x=-inf":           "float32[]  -Inf",
		"run scalar -i x=3":              "float32[]  7",
		"run scalar -i x=gone.npy":       "open gone.npy",
		"run scalar -i z=1":              `no input "z"`,
		"run scalar -i x=0,5":            "[2]",
		"run half -i x=.25":              "float16[1]  0.25",
		"run ids -i x=1,2,3":             "int64[1,3]  1 2 3",
		"run ids -i x=[[1,2],[3,4]]":     "int64[2,2]  1 2 3 4",
		"run ids -i x=[[1,2],[3]]":       "differ in length",
		"run ids -i x=[1,2":              "a list should look like",
		"run ids -i x=0.5":               "nor a value of type int64",
		"run column -i x=1,255":          "uint8[2,1]  1 255",
		"run column -i x=256":            "256",
		"run flags -i x=True,false,1":    "bool[3]",
		"run flags -i x=2":               "nor a value of type bool",
		"run words -i x=a,b":             `"a,b"`,
		`run words -i x=["a","b"]`:       "string[2]",
		"run words -i x=gone.npy":        "open gone.npy",
		"info scalar/":                   "Identity",
		"plan scalar/":                   "minimum budget",
		"bench scalar/ --time 0":         "over 5 runs",
		"bench ids --time 0":             `"x"`,
		"bench words --shape 2":          "cannot be made up",
		"bench ids --shape x=2x3 -i x=1": "given twice",
		"bench ids --shape z=2x3":        `"z"`,
	})
	figures(t, "bench ids --shape x=2x3 --time 0 -o made.npy")
	expectOutputs(t, map[string]string{"run ids -i made.npy": "int64[2,3]  1 1 1 1 1 1"})
}

func TestCheckMatchesByPositionOnlyWithoutAName(t *testing.T) {
	t.Chdir(t.TempDir())
	scalar := func(name string) []byte { // a TensorProto of one float32 zero
		return protowire.AppendString([]byte("\x10\x01\x4a\x04\x00\x00\x00\x00\x42"), name)
	}
	for dir, names := range map[string][]string{
		"named": {"x", "y"}, "unnamed": {"", ""}, "input": {"typo", "y"}, "output": {"x", "typo"}, "twice": {"x", "y", "x"}, "extra": {"", "", ""},
	} {
		writeIdentity(t, dir+"/model.onnx", tensor.Float32)
		for i, name := range names {
			write(t, fmt.Sprintf("%s/test_data_set_0/%s.pb", dir, []string{"input_0", "output_0", "input_1"}[i]), scalar(name))
		}
	}
	figures(t, "check named unnamed")
	expectOutputs(t, map[string]string{
		"check input": `"typo"`, "check output": `no output "typo"`, "check twice": `is for input "x" too`, "check extra": "it has no name",
	})
}

func TestRunKeepsSixteenBitsAndChargesDecoding(t *testing.T) {
	t.Chdir(t.TempDir())
	writeIdentity(t, "floats", tensor.Float32, 1, 1, 1, 1)
	writeIdentity(t, "bytes", tensor.Uint8, 1, 1, 1, 1)
	writePNG(t, "deep.png", &image.Gray16{Pix: []byte{2, 100}, Stride: 2, Rect: image.Rect(0, 0, 1, 1)})
	writePNG(t, "large.png", image.NewNRGBA(image.Rect(0, 0, 2048, 1024)))
	expectOutputs(t, map[string]string{"run floats -i deep.png": "0.0093385", "run bytes -i deep.png": "]  2\n"})
	if peak := figures(t, "run floats -i large.png")["peak_bytes"].(float64); peak < float64(4*ebb.MiB) {
		t.Errorf("the peak is %v bytes with a picture of 8 MiB", peak)
	}
}

func TestTrainChargesDecodingOrWarns(t *testing.T) {
	t.Chdir(t.TempDir())
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	pooled := s.Do("Flatten", s.Do("GlobalAveragePool", s.Do("Conv", s.Input("x"), s.Weights(32, 3, 1, 1))))
	s.Outputs = []*graph.Value{s.Do("MatMul", pooled, s.Weights(32, 2))}
	s.Outputs[0].Name = "y"
	ports := []graph.Port{{Type: tensor.Float32, Shape: []int{-1, 3, 32, 32}}}
	write(t, "m.onnx", ebbtest.Must(onnx.Encode(&graph.Model{Graph: &s.Graph, Inputs: ports}, 21)))
	writePNG(t, "set/a/1.png", image.NewNRGBA(image.Rect(0, 0, 1024, 768)))
	const line, charge = "train m.onnx --data set --budget ", 1024*768*4 + 32*32*768
	ample := figures(t, line+"16MiB")
	if peak := ample["peak_bytes"].(float64); peak < charge {
		t.Errorf("the peak is %v bytes, and decoding takes %d", peak, charge)
	}
	// The second budget holds the charge, but not a step beside it.
	for budget, warns := range map[int64]bool{2 * ebb.MiB: true, charge + 96<<10: true, 16 * ebb.MiB: false} {
		status, stdout, stderr := ebbCommand(t, fmt.Sprint(line, budget, " --json"))
		if status != 0 || !strings.Contains(stdout, fmt.Sprint(ample["losses"])) || strings.Contains(stderr, "takes 5.8 MiB") != warns {
			t.Errorf("in %d bytes: status %d, %s%s", budget, status, stdout, stderr)
		}
	}
}
