package arch

import (
	"cmp"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// A part is a module's name in transformers and in GGUF. It is zero for a module that a family lacks.
type part struct{ module, gguf string }

var headPart = part{"lm_head", "output"}

// decoderNames are a family's names for its modules, and so say which modules it has.
type decoderNames struct {
	prefix string // of all modules but the head
	layers string // followed by a layer's number

	tokens, positions, finalNorm part

	beforeAttention, queryNorm, keyNorm, afterAttention part
	queryKeyValue                                       []part // three, or one that computes them all
	merge                                               part

	beforeFeedForward, afterFeedForward part
	gateUp                              []part // two, or one if there is no gate
	down                                part
}

// Projection describes one of a decoder's linear layers.
type Projection struct {
	// Name is that of its module in transformers, such as "model.layers.0.self_attn.q_proj" or "lm_head".
	Name    string
	In, Out int
	// Transposed means that transformers has its matrix as [In, Out].
	Transposed bool
	// Wanted, in a step graph, is set where the layer's input has only some rows, and lists those.
	Wanted *graph.Value
}

type projection struct {
	Projection
	// It has either a matrix, or floats of shape [In, Out].
	matrix *quant.Matrix
	floats value
	bias   value // or nil
}

// A stack is projections of the same input.
type stack struct {
	parts []*projection
	// joined has the same outputs in fewer projections. Each product makes all threads meet, which is a large part of its
	// time when it has only one row.
	joined []*projection
}

type normWeights struct{ gain, bias value }

// A decoderLayer has the weights of one layer. The norms that its family lacks are nil.
type decoderLayer struct {
	attentionSettings
	beforeAttention, queryNorm, keyNorm, afterAttention *normWeights
	beforeFeedForward, afterFeedForward                 *normWeights
	queryKeyValue, merge, gateUp, down                  *stack
}

// A weightSource finds the weights of modules in a model's files, and checks their shapes. The argument rotated
// says that RoPE applies to a projection's outputs.
type weightSource interface {
	hasWeight(p part) bool
	// hasBias reports whether a projection has a bias, given what config.json says.
	hasBias(p part, configured bool) bool
	// bias and gain return float32 vectors.
	bias(p part, length int, rotated bool) (*weight.Weight, error)
	gain(p part, length int) (*weight.Weight, error)
	table(p part, rows int) (*quant.Matrix, error)
	// head returns the matrix of the head, which is that of the module p.
	head(p part) (*quant.Matrix, error)
	// linear returns a layer's matrix or else its floats.
	linear(p part, in, out int, rotated bool) (*quant.Matrix, *weight.Weight, error)
}

// A weightFinder keeps its first error, after which it finds nothing more.
type weightFinder struct {
	*DecoderConfig
	source weightSource
	// at starts the names of the modules that are being found.
	at  part
	err error
}

func (d *Decoder) findWeights(source weightSource) error {
	c, names := d.Config, d.Config.family.names
	f := &weightFinder{DecoderConfig: c, source: source, at: part{module: names.prefix}}
	tokens, head := f.within(names.tokens), headPart
	// Tied weights may be stored under either name. Where both are stored, transformers uses both.
	if c.tied && !source.hasWeight(head) {
		head = tokens
	} else if c.tied && !source.hasWeight(tokens) {
		tokens = head
	}
	d.tokenTable, f.err = source.table(tokens, c.Vocabulary)
	if f.err == nil && names.positions != (part{}) {
		d.positionTable, f.err = source.table(f.within(names.positions), c.Positions)
	}
	d.finalNorm = f.norm(names.finalNorm, c.Hidden)
	for i := 0; i < c.Layers && f.err == nil; i++ {
		f.at = part{names.prefix + numbered(names.layers, i), numbered("blk", i)}
		d.layers = append(d.layers, f.layer(i))
	}
	d.head = &projection{Projection: Projection{Name: headPart.module, In: c.Hidden, Out: c.Vocabulary}}
	if f.err == nil {
		d.head.matrix, f.err = source.head(head)
	}
	return f.err
}

func (f *weightFinder) within(p part) part { return part{f.at.module + p.module, f.at.gguf + p.gguf} }

func (f *weightFinder) layer(i int) decoderLayer {
	n, queries, keys := f.family.names, f.Heads*f.HeadSize, f.KeyHeads*f.HeadSize
	l := decoderLayer{
		attentionSettings: f.attention(i),
		beforeAttention:   f.norm(n.beforeAttention, f.Hidden), afterAttention: f.norm(n.afterAttention, f.Hidden),
		beforeFeedForward: f.norm(n.beforeFeedForward, f.Hidden), afterFeedForward: f.norm(n.afterFeedForward, f.Hidden),
		queryNorm: f.norm(n.queryNorm, f.HeadSize), keyNorm: f.norm(n.keyNorm, f.HeadSize),
	}
	widths := []int{queries, keys, keys}
	if len(n.queryKeyValue) == 1 {
		widths[0] += 2 * keys
	}
	var queryKeyValue, gateUp []*projection
	for i, p := range n.queryKeyValue {
		queryKeyValue = append(queryKeyValue, f.projection(p, f.Hidden, widths[i], f.queryKeyValueBias, i < 2))
	}
	for _, p := range n.gateUp {
		gateUp = append(gateUp, f.projection(p, f.Hidden, f.Intermediate, f.feedForwardBias, false))
	}
	l.queryKeyValue, l.merge = f.stack(queryKeyValue...), f.stack(f.projection(n.merge, queries, f.Hidden, f.mergeBias, false))
	l.gateUp, l.down = f.stack(gateUp...), f.stack(f.projection(n.down, f.Intermediate, f.Hidden, f.feedForwardBias, false))
	return l
}

func (f *weightFinder) constant(w *weight.Weight, err error) (v value) {
	f.err = cmp.Or(f.err, err)
	if f.err == nil {
		v, f.err = graph.FromWeight(w)
	}
	return v
}

func (f *weightFinder) norm(p part, length int) *normWeights {
	if p == (part{}) {
		return nil
	}
	n := &normWeights{gain: f.constant(f.source.gain(f.within(p), length))}
	if f.family.layerNorm {
		n.bias = f.constant(f.source.bias(f.within(p), length, false))
	}
	return n
}

func (f *weightFinder) projection(name part, in, out int, hasBias, rotated bool) *projection {
	name = f.within(name)
	matrix, floats, err := f.source.linear(name, in, out, rotated)
	f.err = cmp.Or(f.err, err)
	p := &projection{Projection: Projection{Name: name.module, In: in, Out: out, Transposed: f.family.transposed}, matrix: matrix}
	if floats != nil {
		p.floats = f.constant(floats, nil)
	}
	if f.source.hasBias(name, hasBias) {
		p.bias = f.constant(f.source.bias(name, out, rotated))
	}
	return p
}

// stack joins each part to the one before it, where their matrices have the same type and both or neither has a bias.
func (f *weightFinder) stack(parts ...*projection) *stack {
	if f.err != nil {
		return nil
	}
	s := &stack{parts: parts, joined: []*projection{parts[0]}}
	for _, next := range parts[1:] {
		last := s.joined[len(s.joined)-1]
		matrix, joins := quant.Join(last.matrix, next.matrix)
		if !joins || (last.bias == nil) != (next.bias == nil) {
			s.joined = append(s.joined, next)
			continue
		}
		both := &projection{Projection: Projection{In: last.In, Out: last.Out + next.Out}, matrix: matrix}
		if last.bias != nil {
			both.bias = f.constant(weight.Join(tensor.Shape{both.Out}, []*weight.Weight{last.bias.Weight, next.bias.Weight}), nil)
		}
		s.joined[len(s.joined)-1] = both
	}
	return s
}
