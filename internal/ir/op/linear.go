package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// These operators read a quant.Matrix W, which stays in the type that its file has. W is one input, as uint8
// [rows, bytes of a row], and the attribute "stored" is its quant.Type.

func init() {
	// Linear multiplies float32 [..., columns of W] by the transpose of W, which is input 1. If W is quantized, the
	// kernel may round input 0 to 8 bits in blocks. Fusion may give it a BiasInput and a ResidualInput, which are
	// added in that order once the product is complete.
	define(Def{Internal: true, Infer: inferLinear, Region: linearRegion}, "Linear")
	// LinearGrad multiplies float32 [..., rows of W] by W, in float32. It may have a ResidualInput, from which its
	// sums start.
	define(Def{Internal: true, Infer: inferLinearGrad, Region: linearGradRegion}, "LinearGrad")
	// Embedding returns as float32 the rows of W, which is input 0, that input 1 names.
	define(Def{Internal: true, Infer: inferEmbedding, Region: func(n *graph.Node, r *Region) bool {
		r.In[1] = r.Out
		return r.Out.Axis < len(n.Inputs[1].Shape)
	}}, "Embedding")
}

// Linear adds the product of x with the transpose of a matrix. The bits of a row of the result depend on no other row.
func Linear(g *graph.Graph, x *graph.Value, m *quant.Matrix) *graph.Value {
	return g.Add("Linear", graph.Of("stored", int(m.Type)), x, matrixValue(m))
}

// LinearGrad adds the product of dy with a matrix, which is the gradient of Linear's input. Both read the same copy of
// the matrix. Unless start is nil, the product is added to it.
func LinearGrad(g *graph.Graph, dy *graph.Value, m *quant.Matrix, start *graph.Value) *graph.Value {
	inputs := []*graph.Value{dy, matrixValue(m)}
	if start != nil {
		inputs = append(inputs, nil, start)
	}
	return g.Add("LinearGrad", graph.Of("stored", int(m.Type)), inputs...)
}

// Embedding adds a lookup of rows in a matrix. Each run reads them from the file, so the matrix takes no memory.
func Embedding(g *graph.Graph, indices *graph.Value, m *quant.Matrix) *graph.Value {
	return g.Add("Embedding", graph.Of("stored", int(m.Type), "fromStart", 1), matrixValue(m), indices)
}

func matrixValue(m *quant.Matrix) *graph.Value {
	return &graph.Value{Name: m.Data.Name, Type: m.Data.Type, Shape: m.Data.Shape, Weight: m.Data}
}

// MatrixOf returns the matrix that is an input of a Linear, a LinearGrad or an Embedding.
func MatrixOf(n *graph.Node, input int) quant.Matrix {
	t, v := quant.Type(n.Attrs.Int("stored", 0)), n.Inputs[input]
	return quant.Matrix{Type: t, Rows: v.Shape[0], Cols: t.Elements(v.Shape[1]), Data: v.Weight}
}

// inferLastAxis is the rule of an operator that turns each vector of from elements into one of to elements.
func inferLastAxis(n *graph.Node, from, to int) {
	x := n.Inputs[0]
	needRank(x, "the input", 1, tensor.MaxRank)
	last := len(x.Shape) - 1
	if x.Type != tensor.Float32 || x.Shape[last] != from {
		rejectf("the weight %q needs float32 vectors of %d elements, not %v%v", n.Inputs[1].Name, from, x.Type, x.Shape)
	}
	reshaped(n, slices.Concat(x.Shape[:last], tensor.Shape{to}))
}

func inferLinear(n *graph.Node) {
	m := MatrixOf(n, 1)
	inferLastAxis(n, m.Cols, m.Rows)
}

func inferLinearGrad(n *graph.Node) {
	m := MatrixOf(n, 1)
	inferLastAxis(n, m.Rows, m.Cols)
	if start := n.Input(ResidualInput); start != nil {
		needShape(start, "what the product is added to", n.Outputs[0].Shape...)
	}
}

func inferEmbedding(n *graph.Node) {
	commonType(isIndex, n.Inputs[1])
	setOutput(n, 0, tensor.Float32, slices.Concat(n.Inputs[1].Shape, tensor.Shape{MatrixOf(n, 0).Cols}))
}

func linearRegion(n *graph.Node, r *Region) bool {
	r.aligned(n, BiasInput, ResidualInput)
	if r.Out.Axis == len(n.Outputs[0].Shape)-1 {
		r.In[1] = r.Out.along(0)
	} else {
		r.In[0] = r.Out
	}
	return true
}

// linearGradRegion widens a tile of columns to whole blocks, and to the pairs in which kernels read BF16.
func linearGradRegion(n *graph.Node, r *Region) bool {
	if m := MatrixOf(n, 1); r.Out.Axis == len(n.Outputs[0].Shape)-1 {
		unit := max(m.Type.BlockLen(), 2)
		r.Out.From, r.Out.To = r.Out.From/unit*unit, min(ceilDiv(r.Out.To, unit)*unit, m.Cols)
		r.In[1] = Tile{1, m.Type.Bytes(r.Out.From), m.Type.Bytes(r.Out.To)}
	} else {
		r.In[0] = r.Out
	}
	r.aligned(n, ResidualInput)
	return true
}
