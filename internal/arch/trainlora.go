package arch

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/peft"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// LoRASettings describe the adapter to train: the one in the folder From, or else a new one.
type LoRASettings struct {
	From string
	// Model is the name by which a new adapter refers to its model.
	Model   string
	Rank    int
	Alpha   float64
	Targets []string // none means all linear layers
	Seed    uint64
	// Dropout, unless it is nil, replaces the adapter's own.
	Dropout *float64
	// Longest is the most rows that a text will have.
	Longest int
}

// LoRA is the graph that trains an adapter for a decoder. Its output is the weighted sum of the cross-entropies of a
// batch's rows. Its inputs after "training" are "tokens", "positions", "targets" and "weights", with an element for
// each row, and the "offsets" of PackedAttention.
type LoRA struct {
	*Trainable
	Config *peft.Config
}

// TrainLoRA builds the graph that trains an adapter. It closes the decoder's files when it is closed.
func (d *Decoder) TrainLoRA(settings LoRASettings) (*LoRA, error) {
	adapter, err := d.startingAdapter(settings)
	if err != nil {
		return nil, err
	}
	d.Files = append(d.Files, adapter.Files...)
	adapter.Config.Dropout = valueOr(settings.Dropout, adapter.Config.Dropout)
	t := newTrainable(d.Files, adapter.Config.Dropout)
	tokens, positions, targets := t.declare("tokens", tensor.Int32), t.declare("positions", tensor.Int32), t.declare("targets", tensor.Int32)
	weights, offsets := t.declare("weights", tensor.Float32), t.declare("offsets", tensor.Int32)

	b := &decoderBuilder{Decoder: d, graph: t.Graph, trains: true}
	b.attend = b.causalAttention(positions, offsets, settings.Longest)
	b.adapt = func(_ *graph.Graph, p Projection, x, y value) value {
		m, adapted := adapter.Modules[p.Name]
		if !adapted {
			return y
		}
		thin := b.times(b.do("MatMul", t.dropout(x), b.do("Transpose", t.parameter(m.A))), m.Scale)
		return b.do("Add", b.do("MatMul", thin, b.do("Transpose", t.parameter(m.B))), y)
	}
	t.finish(b.nextTokenLoss(b.hidden(tokens, positions), targets, weights))
	t.FrozenTensors, t.FrozenNumbers = d.countWeights()
	return &LoRA{t, adapter.Config}, nil
}

func (d *Decoder) startingAdapter(s LoRASettings) (*peft.Adapter, error) {
	layers := d.adaptableLayers()
	if s.From != "" {
		return peft.Open(s.From, layers)
	}
	var kinds []string
	for _, l := range layers {
		if kind := l.Name[strings.LastIndex(l.Name, ".")+1:]; !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	if len(s.Targets) == 0 || slices.Equal(s.Targets, []string{peft.AllLinear}) {
		s.Targets = kinds
	}
	for _, target := range s.Targets {
		if !slices.ContainsFunc(layers, func(l peft.Layer) bool { return peft.Targets(target, l.Name) }) {
			return nil, fmt.Errorf("the target %q is none of the linear layers of its blocks, which are %s", target, strings.Join(kinds, ", "))
		}
	}
	config := peft.NewConfig(s.Model, s.Rank, cmp.Or(s.Alpha, 2*float64(s.Rank)), s.Targets, d.Config.family.transposed)
	adapter := &peft.Adapter{Config: config, Modules: map[string]peft.Module{}}
	for _, l := range layers {
		if !slices.ContainsFunc(s.Targets, func(target string) bool { return peft.Targets(target, l.Name) }) {
			continue
		}
		if s.Rank > max(l.In, l.Out) {
			return nil, fmt.Errorf("a rank of %d is more than the %d inputs and %d outputs of %s", s.Rank, l.In, l.Out, l.Name)
		}
		// As in PEFT, B starts as zero, so that a new adapter changes nothing.
		a, b := peft.TensorNames(l.Name)
		uniform := func(r *rand.Rand) float64 { return (2*r.Float64() - 1) / math.Sqrt(float64(l.In)) }
		adapter.Modules[l.Name] = peft.Module{
			A: drawnWeight(a, tensor.Shape{s.Rank, l.In}, s.Seed, uniform), B: filledWeight(b, tensor.Shape{l.Out, s.Rank}, 0), Scale: config.ScaleOf(l.Name),
		}
	}
	return adapter, nil
}

// countWeights counts the decoder's tensors and their elements. A tied head counts once, as the embeddings.
func (d *Decoder) countWeights() (tensors int, numbers int64) {
	count := func(present bool, elements int) {
		if present {
			tensors, numbers = tensors+1, numbers+int64(elements)
		}
	}
	c, norms := d.Config, []*normWeights{d.finalNorm}
	count(true, c.Vocabulary*c.Hidden)
	count(d.Head().Data.Name != d.tokenTable.Data.Name, c.Vocabulary*c.Hidden)
	count(d.positionTable != nil, c.Positions*c.Hidden)
	for _, l := range d.layers {
		norms = append(norms, l.beforeAttention, l.queryNorm, l.keyNorm, l.afterAttention, l.beforeFeedForward, l.afterFeedForward)
		for _, p := range slices.Concat(l.queryKeyValue.parts, l.merge.parts, l.gateUp.parts, l.down.parts) {
			count(true, p.In*p.Out)
			count(p.bias != nil, p.Out)
		}
	}
	for _, n := range slices.DeleteFunc(norms, func(n *normWeights) bool { return n == nil }) {
		count(true, n.gain.Shape.Len())
		count(n.bias != nil, n.gain.Shape.Len())
	}
	return tensors, numbers
}

// causalAttention returns the attention of a packed batch of whole texts, which needs no cache and has a gradient.
func (b *decoderBuilder) causalAttention(positions, offsets value, longest int) func(layer int, q, k, v value) value {
	c, angles := b.Config, map[*ropeSettings][2]value{}
	return func(layer int, q, k, v value) value {
		l := &b.layers[layer]
		byHead := func(x value, heads int) value { return b.do("Reshape", x, op.Ints(-1, heads, c.HeadSize)) }
		q, k, v = b.norm(l.queryNorm, byHead(q, c.Heads)), b.norm(l.keyNorm, byHead(k, c.KeyHeads)), byHead(v, c.KeyHeads)
		if l.rope != nil {
			if _, known := angles[l.rope]; !known {
				cos, sin := b.angles(l.rope, positions)
				angles[l.rope] = [2]value{cos, sin}
			}
			cos, sin := angles[l.rope][0], angles[l.rope][1]
			q, k = b.do("Rotate", q, cos, sin), b.do("Rotate", k, cos, sin)
		}
		attrs := graph.Of("causal", 1, "window", l.window, "scale", l.scale, "longest", longest)
		return b.do("Reshape", b.graph.Add("PackedAttention", attrs, q, k, v, offsets), op.Ints(-1, c.Heads*c.HeadSize))
	}
}
