package main

import (
	"bytes"
	"math"
	"testing"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestJSONHasTheFirstValuesOfEachOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	writeIdentity(t, "floats", tensor.Float32, -1)
	writeIdentity(t, "flags", tensor.Bool, -1)
	writeIdentity(t, "words", tensor.String, -1)
	writeIdentity(t, "hashes", tensor.Uint64, -1)
	g := &graph.Graph{}
	x := g.Input("x")
	x.Type = tensor.Float32
	g.Outputs = append(g.Outputs, g.Add("ai.onnx.ml.ZipMap", graph.Of("classlabels_strings", []string{"cat", "dog"}), x))
	write(t, "pets", graphtest.Encode(g))
	var largest bytes.Buffer
	ebbtest.Check(t, npy.Write(&largest, tensor.Vector[uint64](math.MaxUint64)))
	write(t, "largest.npy", largest.Bytes())
	expectOutputs(t, map[string]string{
		"run floats --json -i 0.1,nan,-inf,4,5,6,7": `"shape":[7],"first_values":[0.1,"NaN","-Infinity",4,5,6]}`,
		"run flags --json -i true,false":            `"first_values":[true,false]`,
		`run words --json -i ["a","b"]`:             `"first_values":["a","b"]`,
		"run hashes --json -i largest.npy":          `"first_values":[18446744073709551615]`,
		"run hashes -i largest.npy":                 "]  18446744073709551615",
		"run pets --json -i [[0.9,0.1],[0,1]]":      `"first_values":[{"cat":0.9,"dog":0.1},{"cat":0,"dog":1}]`,
	})
}

func TestAnInputWithADefaultIsListedAndNeedNotBeNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	g := new(graph.Graph)
	g.Input("k") // an initializer of the same name gives its default
	x := g.Input("x")
	x.Type = tensor.Float32
	g.Outputs = []*graph.Value{g.Add("Mul", nil, x, graph.Const("k", tensor.Scalar[float32](2)))}
	write(t, "scale", graphtest.Encode(g))
	expectOutputs(t, map[string]string{
		"run scale -i 1,2,3": "2 4 6",
		"info scale":         "Inputs with a default value:\n  \"k\"",
		"info scale --json":  `"defaults":[{"name":"k"`,
	})
}
