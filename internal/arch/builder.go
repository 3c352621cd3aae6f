package arch

import (
	"cmp"
	"errors"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

type value = *graph.Value

// A builder adds nodes to an encoder's graph. It keeps its first error, so that a family's code need not check for any.
type builder struct {
	*Encoder
	weights *safetensors.Weights
	prefix  string
	// The graph's inputs, as in inputNames.
	ids, positions, types, offsets, skipped value
	// classifier is set if the graph is for training.
	classifier *Classifier
	err        error
}

func (b *builder) inputs() []*value {
	return []*value{&b.ids, &b.positions, &b.types, &b.offsets, &b.skipped}
}

// newBuilder replaces a model's inputs with those of a packed batch.
func newBuilder(m *graph.Model, c *Config) *builder {
	b := &builder{Encoder: &Encoder{Model: m, Config: c, Width: len(c.Labels)}}
	m.Inputs, m.Defaults, m.Graph.Inputs = nil, nil, nil
	for i, input := range b.inputs() {
		*input = m.Graph.Input(inputNames[i])
		m.Inputs = append(m.Inputs, graph.Port{Name: inputNames[i], Type: tensor.Int32, Shape: []int{-1}, Axes: []string{""}})
	}
	return b
}

// finish makes out the only output. If there was an error, it closes the files instead.
func (b *builder) finish(out value) (*Encoder, error) {
	if b.err != nil {
		return nil, errors.Join(b.err, b.Close())
	}
	b.Graph.Outputs, b.Outputs = []value{out}, []graph.Port{{Name: "output", Type: tensor.Float32}}
	b.Graph.Sweep()
	return b.Encoder, nil
}

func (b *builder) fail(err error) { b.err = cmp.Or(b.err, err) }

func (b *builder) do(op string, inputs ...value) value { return b.Graph.Add(op, nil, inputs...) }

func (b *builder) cast(x value, to tensor.DType) value {
	return b.Graph.Add("Cast", graph.Of("to", int(to)), x)
}

// Checkpoints that were converted from TensorFlow have other names for a norm's weights.
var oldNames = strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")

// storedName returns the name that a weight has in the files, with or without the family's prefix.
func (b *builder) storedName(name string) string {
	for _, stored := range []string{name, b.prefix + name, oldNames.Replace(name), b.prefix + oldNames.Replace(name)} {
		if b.weights.Has(stored) {
			return stored
		}
	}
	return name
}

func (b *builder) weight(name string, shape ...int) *weight.Weight {
	if b.classifier != nil {
		return b.classifier.weight(b, name, shape)
	}
	return b.stored(name, shape)
}

// stored finds a weight in the files. After an error it returns a stand-in that is never read.
func (b *builder) stored(name string, shape tensor.Shape) *weight.Weight {
	w, err := b.weights.Float(b.storedName(name), shape)
	if err != nil {
		b.fail(err)
		return weight.New(name, tensor.Float32, shape, nil)
	}
	return w
}

func (b *builder) constant(w *weight.Weight) value {
	if b.err != nil {
		return new(graph.Value)
	}
	if x := b.parameterOf(w); x != nil {
		return x
	}
	v, err := graph.FromWeight(w)
	b.fail(err)
	return v
}

// floats returns a weight as float32. The rewrites see to it that a matrix of 16-bit floats stays narrow in memory.
func (b *builder) floats(w *weight.Weight) value {
	if w.Type == tensor.Float32 {
		return b.constant(w)
	}
	return b.cast(b.constant(w), tensor.Float32)
}
