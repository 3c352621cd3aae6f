package graphtest

import (
	"fmt"
	"io/fs"
	"testing/fstest"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
)

// ModelFile is the name of the model in what Files returns.
const ModelFile = "model.onnx"

// opset is the version of the ONNX operators that test graphs are written in.
const opset = 21

// Encode writes a graph as a model whose inputs have any shape, and whose outputs are y0, y1
// and so on unless they have names.
func Encode(g *graph.Graph) []byte {
	for i, v := range g.Outputs {
		if v.Name == "" {
			v.Name = fmt.Sprint("y", i)
		}
	}
	file, err := onnx.Encode(&graph.Model{Graph: g}, opset)
	if err != nil {
		panic(err)
	}
	return file
}

// Files returns a file system that holds a graph as a model.
func Files(g *graph.Graph) fs.FS { return fstest.MapFS{ModelFile: {Data: Encode(g)}} }

// AddNode appends a node with several outputs.
func AddNode(g *graph.Graph, name string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	n := g.Add(name, attrs, inputs...).Producer
	for len(n.Outputs) < outputs {
		n.Produce(append(n.Outputs, &graph.Value{})...)
	}
	return n.Outputs
}
