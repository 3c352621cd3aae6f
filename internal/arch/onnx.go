package arch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ONNXFiles are where a folder may have its ONNX file, in order of preference.
var ONNXFiles = []string{"onnx/model.onnx", "model.onnx"}

func findONNX(folder string) string {
	for _, name := range ONNXFiles {
		if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
			return filepath.Join(folder, name)
		}
	}
	return ""
}

// openONNX puts an exported graph between nodes that feed it from a packed batch and nodes that pool its result.
// It gets one text at a time, since nothing is known of how it would sum over a padded batch.
func openONNX(file string, c *Config, sentence Sentence) (*Encoder, error) {
	m, err := onnx.Open(file)
	if err != nil {
		return nil, err
	}
	ports, inputs, nodes := m.Inputs, m.Graph.Inputs, m.Graph.Nodes
	m.Graph.Nodes = nil
	b := newBuilder(m, c)
	b.Alone, b.Exact, b.MaxTokens = true, true, max(c.Positions, 0)
	if f := families[c.ModelType]; f != nil && (f == families["roberta"] || f == families["mpnet"]) {
		b.MaxTokens = max(c.Positions-max(c.Padding, 1)-1, 0)
	}
	for i, port := range ports {
		b.feed(port, inputs[i])
	}
	m.Graph.Nodes = append(m.Graph.Nodes, nodes...)
	return b.finish(b.exportedResult(sentence))
}

// feed makes one of the exported graph's inputs the result of a node.
func (b *builder) feed(port graph.Port, input value) {
	if len(port.Shape) == 2 && (port.Shape[0] > 1 || port.Shape[1] >= 0) {
		b.fail(fmt.Errorf("its ONNX file's input %v has a fixed size: export it with dynamic axes", port))
	}
	x := map[string]value{"input_ids": b.ids, "token_type_ids": b.types, "position_ids": b.positions}[port.Name]
	if port.Name == "attention_mask" {
		rows := b.do("Range", op.Number(tensor.Int64, 0), b.do("Size", b.ids), op.Number(tensor.Int64, 1))
		x = b.do("Less", rows, b.cast(b.do("Gather", b.offsets, op.Ints(1)), tensor.Int64))
		b.Exact = false
	}
	if x == nil {
		b.fail(fmt.Errorf("its ONNX file takes %v, which is not an input of a text encoder", port))
		return
	}
	b.cast(b.do("Unsqueeze", x, op.Ints(0)), port.Type).Producer.Produce(input)
}

func (b *builder) exportedResult(sentence Sentence) value {
	names := []string{"logits"}
	if b.Config.Task() == Vectors {
		names = []string{"last_hidden_state", "token_embeddings", "sentence_embedding"}
	}
	chosen := 0
	for _, name := range slices.Backward(names) {
		if i := slices.IndexFunc(b.Outputs, func(p graph.Port) bool { return p.Name == name }); i >= 0 {
			chosen = i
		}
	}
	if len(b.Outputs) == 0 {
		b.fail(errors.New("its ONNX file has no output"))
		return nil
	}
	port, rank, width := b.Outputs[chosen], len(b.Outputs[chosen].Shape), cmp.Or(len(b.Config.Labels), b.Config.Hidden)
	if rank > 0 && port.Shape[rank-1] > 0 {
		width = port.Shape[rank-1]
	}
	fits := map[Task]bool{
		Vectors:     port.Name != "logits" && (rank == 2 || rank == 3 || port.Shape == nil),
		TextLabels:  width == b.Width && (rank == 2 || port.Shape == nil),
		TokenLabels: width == b.Width && (rank == 3 || port.Shape == nil),
	}
	if !fits[b.Config.Task()] || width < 1 {
		b.fail(fmt.Errorf("its ONNX file gives %v, which does not suit the architectures and labels in %s", port, ConfigFile))
	}
	x := b.do("Reshape", b.cast(b.Graph.Outputs[chosen], tensor.Float32), op.Ints(-1, width))
	if b.Config.Task() != Vectors || rank == 2 { // a matrix has been pooled already
		b.Width = width
		return x
	}
	return b.sentence(x, width, sentence)
}
