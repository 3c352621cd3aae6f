package arch

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Adapter is called for each projection, with its input x [rows, In] and its result y [rows, Out]. It returns what to
// use in place of y, and may add nodes and inputs to the graph.
type Adapter func(g *graph.Graph, p Projection, x, y *graph.Value) *graph.Value

// A decoderBuilder adds a decoder's blocks to a graph. All values are matrices with a row for each token. Every block
// computes each row from that row alone, apart from attention, which the builder's user supplies.
type decoderBuilder struct {
	*Decoder
	graph *graph.Graph
	adapt Adapter // or nil
	// attend returns [rows, Heads*HeadSize] from a layer's queries, keys and values, which are neither normalized nor rotated yet.
	attend func(layer int, q, k, v value) value
	// joins means that projections of one input are computed as one product where they can be.
	joins bool
	// trains means that the graph will be given gradients.
	trains bool
	// wanted, if it is set, lists the rows that the result should have.
	wanted value
}

func (b *decoderBuilder) do(name string, inputs ...value) value {
	return b.graph.Add(name, nil, inputs...)
}

func (b *decoderBuilder) times(x value, factor float64) value {
	return b.do("Mul", x, op.Number(tensor.Float32, factor))
}

func (b *decoderBuilder) toFloat32(x value) value {
	return b.graph.Add("Cast", graph.Of("to", int(tensor.Float32)), x)
}

// hidden returns the final hidden states of tokens at some positions, which are both vectors of int32.
func (b *decoderBuilder) hidden(tokens, positions value) value {
	x := op.Embedding(b.graph, tokens, b.tokenTable)
	if b.Config.family.scalesEmbeddings {
		x = b.times(x, math.Sqrt(float64(b.Config.Hidden)))
	}
	if b.positionTable != nil {
		x = b.do("Add", x, op.Embedding(b.graph, positions, b.positionTable))
	}
	for i := range b.layers {
		x = b.layer(i, x)
	}
	return b.norm(b.finalNorm, x)
}

func (b *decoderBuilder) layer(i int, x value) value {
	c, l := b.Config, &b.layers[i]
	queries, keys := c.Heads*c.HeadSize, c.KeyHeads*c.HeadSize
	qkv := b.project(l.queryKeyValue, b.norm(l.beforeAttention, x), nil)
	if len(qkv) == 1 {
		qkv = b.splitColumns(qkv[0], queries, keys, keys)
	}
	mixed := b.attend(i, qkv[0], qkv[1], qkv[2])

	var rows value
	if i == len(b.layers)-1 && b.wanted != nil { // no later attention reads the other rows
		rows = b.wanted
		x, mixed = b.do("Gather", x, rows), b.do("Gather", mixed, rows)
	}
	x = b.do("Add", b.norm(l.afterAttention, b.project(l.merge, mixed, rows)[0]), x)

	gateUp := b.project(l.gateUp, b.norm(l.beforeFeedForward, x), rows)
	activation := activations[c.activation]
	inner := b.graph.Add(activation.Op, activation.Attrs, gateUp[0])
	if len(gateUp) == 2 {
		inner = b.do("Mul", inner, gateUp[1])
	}
	return b.do("Add", b.norm(l.afterFeedForward, b.project(l.down, inner, rows)[0]), x)
}

// logits applies the head to final hidden states.
func (b *decoderBuilder) logits(hidden value) value {
	y := b.linear(b.head, hidden)
	if b.adapt != nil {
		y = b.adapt(b.graph, b.head.Projection, hidden, y)
	}
	return b.capLogits(y)
}

// capLogits keeps logits within the family's limit, if it has one.
func (b *decoderBuilder) capLogits(logits value) value {
	limit := b.Config.logitCap
	if limit == 0 {
		return logits
	}
	return b.times(b.do("Tanh", b.times(logits, 1/limit)), limit)
}

// norm returns x itself if the family lacks the norm.
func (b *decoderBuilder) norm(n *normWeights, x value) value {
	attrs := graph.Of("epsilon", b.Config.epsilon)
	switch {
	case n == nil:
		return x
	case n.bias != nil:
		return b.graph.Add("LayerNormalization", attrs, x, n.gain, n.bias)
	}
	return b.graph.Add("RMSNormalization", attrs, x, n.gain)
}

// project returns the result of each part of a stack. If x has only some of the rows, wanted lists those.
func (b *decoderBuilder) project(s *stack, x, wanted value) (results []value) {
	products := s.parts
	if b.joins {
		products = s.joined
	}
	for _, p := range products {
		var widths []int
		for width := 0; width < p.Out; width += widths[len(widths)-1] {
			widths = append(widths, s.parts[len(results)+len(widths)].Out)
		}
		results = append(results, b.splitColumns(b.linear(p, x), widths...)...)
	}
	for i := 0; i < len(results) && b.adapt != nil; i++ {
		p := s.parts[i].Projection
		p.Wanted = wanted
		results[i] = b.adapt(b.graph, p, x, results[i])
	}
	return results
}

func (b *decoderBuilder) linear(p *projection, x value) (y value) {
	switch {
	case p.matrix != nil:
		y = op.Linear(b.graph, x, p.matrix)
	case b.trains: // the gradient of a MatMul would need a second, transposed copy of the matrix
		y = op.LinearGrad(b.graph, x, quant.FromFloats(p.floats.Weight), nil)
	case p.floats.Type == tensor.Float32:
		y = b.do("MatMul", x, p.floats)
	default: // the rewrites keep such a matrix narrow in memory
		y = b.do("MatMul", x, b.toFloat32(p.floats))
	}
	if p.bias != nil {
		y = b.do("Add", y, p.bias)
	}
	return y
}

// splitColumns returns views of all of x's columns, in parts of the given widths.
func (b *decoderBuilder) splitColumns(x value, widths ...int) (parts []value) {
	if len(widths) == 1 {
		return []value{x}
	}
	from := 0
	for _, width := range widths {
		parts = append(parts, b.do("Slice", x, op.Ints(from), op.Ints(from+width), op.Ints(1)))
		from += width
	}
	return parts
}

// angles returns the cosines and the sines of RoPE for a vector of positions. Each is [rows, HeadSize/2].
func (b *decoderBuilder) angles(r *ropeSettings, positions value) (cos, sin value) {
	angles := b.do("Mul", b.do("Reshape", b.toFloat32(positions), op.Ints(-1, 1)), graph.Const("rotary rates", tensor.Vector(r.rates...)))
	cos, sin = b.do("Cos", angles), b.do("Sin", angles)
	if r.magnitude != 1 {
		cos, sin = b.times(cos, r.magnitude), b.times(sin, r.magnitude)
	}
	return cos, sin
}
