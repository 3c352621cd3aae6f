package arch

import (
	"strconv"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Every block computes each row from that row alone, apart from attention and pooling.

var tanhGELU = &graph.Node{Op: "Gelu", Attrs: graph.Of("approximate", "tanh")}

// activations are by the names that transformers has for them.
var activations = map[string]*graph.Node{
	"gelu": {Op: "Gelu"}, "gelu_python": {Op: "Gelu"}, "gelu_new": tanhGELU, "gelu_fast": tanhGELU, "gelu_pytorch_tanh": tanhGELU,
	"relu": {Op: "Relu"}, "silu": {Op: "Swish"}, "swish": {Op: "Swish"}, "tanh": {Op: "Tanh"}, "sigmoid": {Op: "Sigmoid"},
	"linear": {Op: "Identity"},
}

func (b *builder) activate(name string, x value) value {
	return b.Graph.Add(activations[name].Op, activations[name].Attrs, x)
}

// lookUp returns the rows that indices name, from a table with count rows.
func (b *builder) lookUp(table string, count int, indices value) value {
	return b.cast(b.do("Gather", b.constant(b.weight(table+".weight", count, b.Config.Hidden)), indices), tensor.Float32)
}

// linear applies a layer that has a bias.
func (b *builder) linear(name string, x value, in, out int) value {
	return b.linearParts(name, x, in, out, 1, true)[0]
}

// linearParts applies a layer whose outputs are several parts of equal width, and computes each part separately.
func (b *builder) linearParts(name string, x value, in, out, parts int, hasBias bool) []value {
	matrix, results := b.weight(name+".weight", parts*out, in), make([]value, parts)
	partOf := func(w *weight.Weight, i int, shape tensor.Shape) value {
		if x := b.parameterOf(w); parts > 1 && x != nil {
			return b.partOfParameter(x, i, out)
		}
		if parts > 1 && b.err == nil {
			w = w.Part(i*shape.Len(), shape)
		}
		return b.floats(w)
	}
	for i := range results {
		results[i] = b.do("MatMul", x, b.do("Transpose", partOf(matrix, i, tensor.Shape{out, in})))
		if hasBias {
			results[i] = b.do("Add", results[i], partOf(b.weight(name+".bias", parts*out), i, tensor.Shape{out}))
		}
	}
	return results
}

func (b *builder) norm(name string, x value, hasBias bool) value {
	inputs := []value{x, b.floats(b.weight(name+".weight", b.Config.Hidden))}
	if hasBias {
		inputs = append(inputs, b.floats(b.weight(name+".bias", b.Config.Hidden)))
	}
	return b.Graph.Add("LayerNormalization", graph.Of("epsilon", b.Config.Epsilon), inputs...)
}

// attend is attention within each text. The bias and the window are optional, and are those of PackedAttention.
func (b *builder) attend(q, k, v, bias value, window int) value {
	c := b.Config
	inputs := []value{q, k, v, b.offsets}
	for i, x := range inputs[:3] {
		inputs[i] = b.do("Reshape", x, op.Ints(-1, c.Heads, c.Hidden/c.Heads))
	}
	if bias != nil {
		inputs = append(inputs, bias)
	}
	return b.do("Reshape", b.Graph.Add("PackedAttention", graph.Of("longest", b.MaxTokens, "window", window), inputs...), op.Ints(-1, c.Hidden))
}

// layerNames are a family's names for the parts of the original transformer's layer.
type layerNames struct {
	layer                                     string // followed by its number
	query, key, value, merge, normOfAttention string
	up, down, normOfOutput                    string
}

// layers applies the original transformer's layers, which normalize after each residual sum.
func (b *builder) layers(x value, names layerNames, bias value) value {
	c := b.Config
	for i := 0; i < c.Layers && b.err == nil; i++ {
		at := numbered(names.layer, i)
		project := func(name string, x value) value { return b.linear(at+name, x, c.Hidden, c.Hidden) }
		mixed := b.attend(project(names.query, x), project(names.key, x), project(names.value, x), bias, 0)
		x = b.norm(at+names.normOfAttention, b.do("Add", b.dropout(project(names.merge, mixed)), x), true)
		inner := b.activate(c.Activation, b.linear(at+names.up, x, c.Hidden, c.Intermediate))
		x = b.norm(at+names.normOfOutput, b.do("Add", b.dropout(b.linear(at+names.down, inner, c.Intermediate, c.Hidden)), x), true)
	}
	return x
}

func numbered(name string, i int) string { return name + "." + strconv.Itoa(i) + "." }

// pool reduces each text's tokens to one row. The mode is "cls" or one of op.PoolModes.
func (b *builder) pool(tokens value, mode string) value {
	if mode != "cls" {
		return b.Graph.Add("PackedPool", graph.Of("mode", mode), tokens, b.offsets, b.skipped)
	}
	// As a Gather, this lets the last layer compute only the rows that are read. The offset of an empty text may be
	// the number of rows, which is why it wraps around.
	starts := b.do("Slice", b.offsets, op.Ints(0), op.Ints(-1))
	return b.do("Gather", tokens, b.do("Mod", starts, b.cast(b.do("Size", b.ids), tensor.Int32)))
}

// firstTokenHead returns the head that passes each text's first token through a hidden layer and an output layer.
func firstTokenHead(hidden, activation, output string) func(*builder, value) value {
	return func(b *builder, tokens value) value {
		c := b.Config
		x := b.activate(activation, b.linear(hidden, b.pool(tokens, "cls"), c.Hidden, c.Hidden))
		return b.linear(output, b.dropout(x), c.Hidden, len(c.Labels))
	}
}

func classifier(b *builder, x value) value {
	return b.linear("classifier", b.dropout(x), b.Config.Hidden, len(b.Config.Labels))
}
