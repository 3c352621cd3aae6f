package op

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// microsoft is the prefix of the operators that ONNX Runtime's optimizers write.
const microsoft = "com.microsoft."

const convolutionAttrs = windowAttrs + "kernel_shape:I group:i "

func init() {
	gelu := func(form string) Def {
		return decomposed(Arity{1, 2}, "", func(s decomposer, n *graph.Node) value {
			return s.do("Gelu", graph.Of("approximate", form), s.plus(n.Inputs[0], n.Input(1)))
		})
	}
	define(gelu("none"), microsoft+"Gelu", microsoft+"BiasGelu")
	define(gelu("tanh"), microsoft+"FastGelu")
	define(decomposed(Arity{}, "alpha:f", func(s decomposer, n *graph.Node) value {
		return s.swish(n.Inputs[0], number(n, "alpha", 1.702))
	}), microsoft+"QuickGelu")
	define(decomposed(Arity{2, 2}, "alpha:f transA:i transB:i transBatchA:i transBatchB:i", decomposeFusedMatMul), microsoft+"FusedMatMul")
	define(decomposed(Arity{2, 2}, "alpha:f transA:i transB:i", decomposeFusedMatMul), microsoft+"TransposeMatMul")
	define(decomposed(Arity{2, 4}, convolutionAttrs+"activation:s activation_params:F", decomposeFusedConv), microsoft+"FusedConv")
	define(decomposed(Arity{2, 3}, "alpha:f beta:f transA:i transB:i activation:s activation_alpha:f activation_beta:f activation_gamma:f",
		decomposeFusedGemm), microsoft+"FusedGemm")

	define(decomposedMany(Arity{2, 2}, Arity{1, 2}, "axis:i epsilon:f stash_type:i", func(s decomposer, n *graph.Node) []value {
		x := n.Inputs[0]
		square := s.do("ReduceMean", s.power(x, 2), tensor.Axes(len(x.Shape))[Axis(n, -1):])
		return []value{s.Add("RMSNormalization", n.Attrs, n.Inputs...), inverseDeviation(s, n, square)}
	}), "SimplifiedLayerNormalization", microsoft+"SimplifiedLayerNormalization")
	define(decomposedMany(Arity{3, 5}, Arity{1, 4}, "epsilon:f", func(s decomposer, n *graph.Node) []value {
		sum := s.plus(s.plus(n.Inputs[0], n.Input(4)), n.Inputs[1])
		return append(slices.Clone(s.AddMany("LayerNormalization", fineEpsilon(n), 3, sum, n.Inputs[2], n.Input(3))), sum)
	}), microsoft+"SkipLayerNormalization")
	define(decomposedMany(Arity{3, 4}, Arity{1, 4}, "epsilon:f", func(s decomposer, n *graph.Node) []value {
		sum := s.plus(s.plus(n.Inputs[0], n.Input(3)), n.Inputs[1])
		normed := s.AddMany("SimplifiedLayerNormalization", fineEpsilon(n), 2, sum, n.Inputs[2])
		return []value{normed[0], Full(s, sum.Type, 0, normed[1].Shape...), normed[1], sum}
	}), microsoft+"SkipSimplifiedLayerNormalization")
	define(moving(decomposedMany(Arity{1, 9}, Arity{1, 3}, "epsilon:f mask_index_type:i", decomposeEmbedLayerNorm)), microsoft+"EmbedLayerNormalization")
	define(decomposedMany(Arity{1, 18}, Arity{1, 2}, "epsilon:f", decomposeQuantizedEmbedLayerNorm), microsoft+"QEmbedLayerNormalization")
}

func fineEpsilon(n *graph.Node) graph.Attrs {
	return graph.Of("epsilon", n.Attrs.Float("epsilon", 1e-12))
}

// refuseInputs rejects a node that has any of the named inputs, which are consecutive from index first.
func refuseInputs(n *graph.Node, first int, names ...string) {
	for i, name := range names {
		if n.Input(first+i) != nil {
			rejectf("its input %q is not supported", name)
		}
	}
}

// refuseFlags rejects a node in which any of the named attributes is not 0.
func refuseFlags(n *graph.Node, names ...string) {
	for _, name := range names {
		if n.Attrs.Flag(name) {
			rejectf("its attribute %q is not supported", name)
		}
	}
}

// activationParameters has the functions that FusedConv and FusedGemm may apply, with the names of their
// parameters in the order in which FusedConv lists them.
var activationParameters = map[string][]string{
	"Relu": nil, "Sigmoid": nil, "Tanh": nil, "Softplus": nil, "Softsign": nil, "HardSwish": nil,
	"LeakyRelu": {"alpha"}, "Elu": {"alpha"}, "ThresholdedRelu": {"alpha"},
	"HardSigmoid": {"alpha", "beta"}, "Selu": {"alpha", "gamma"}, "Clip": {"min", "max"},
}

// fusedActivation applies the function that the attribute "activation" names, if there is one.
func (s decomposer) fusedActivation(n *graph.Node, x value, parameters graph.Attrs) value {
	name := n.Attrs.Text("activation", "")
	allowed, known := activationParameters[name]
	if !known && name != "" {
		rejectf("its activation %q is not supported", name)
	}
	for _, p := range parameters {
		if !slices.Contains(allowed, p.Name) {
			rejectf("its activation %q has no parameter %q", name, p.Name)
		}
	}
	switch name {
	case "":
		return x
	case "Clip":
		return s.do(name, x, float64(parameters.Float("min", -math.MaxFloat32)), float64(parameters.Float("max", math.MaxFloat32)))
	}
	return s.do(name, parameters, x)
}

func decomposeFusedConv(s decomposer, n *graph.Node) value {
	name, given := n.Attrs.Text("activation", ""), graph.Get[[]float32](n.Attrs, "activation_params", nil)
	names, known := activationParameters[name]
	if (known || name == "") && len(given) != len(names) {
		rejectf("it has %d activation_params, and the activation %q takes %d", len(given), name, len(names))
	}
	var parameters graph.Attrs
	for i, parameter := range names {
		parameters = parameters.With(parameter, given[i])
	}
	y := s.do("Conv", table["Conv"].Standard(n.Attrs), n.Inputs[0], n.Inputs[1], n.Input(2))
	needShape(n.Input(3), "the input Z", y.Shape...)
	return s.fusedActivation(n, s.plus(y, n.Input(3)), parameters)
}

func decomposeFusedGemm(s decomposer, n *graph.Node) value {
	var parameters graph.Attrs
	for _, a := range n.Attrs {
		if name, found := strings.CutPrefix(a.Name, "activation_"); found {
			parameters = parameters.With(name, a.Value)
		}
	}
	return s.fusedActivation(n, s.do("Gemm", table["Gemm"].Standard(n.Attrs), n.Inputs[0], n.Inputs[1], n.Input(2)), parameters)
}

func decomposeFusedMatMul(s decomposer, n *graph.Node) value {
	operand := func(x value, side string) value {
		if n.Attrs.Flag("transBatch" + side) {
			x = s.moveAxis(x, 0, -2)
		}
		if n.Attrs.Flag("trans"+side) && len(x.Shape) > 1 {
			x = s.moveAxis(x, -1, -2)
		}
		return x
	}
	product := s.do("MatMul", operand(n.Inputs[0], "A"), operand(n.Inputs[1], "B"))
	if alpha := number(n, "alpha", 1); alpha != 1 {
		return s.do("Mul", product, alpha)
	}
	return product
}

func decomposeEmbedLayerNorm(s decomposer, n *graph.Node) []value {
	// With type 0 the optimizer leaves the lengths unused, so computing them anyway does no harm.
	if kind := n.Attrs.Int("mask_index_type", 1); kind != 0 && kind != 1 {
		rejectf("its mask_index_type cannot be %d", kind)
	}
	return s.embedAndNormalize(n, n.Input(8), func(_ int, x value) value { return x })
}

func decomposeQuantizedEmbedLayerNorm(s decomposer, n *graph.Node) []value {
	const firstWeight, firstScale, firstZero = 2, 8, 13
	return s.embedAndNormalize(n, nil, func(input int, x value) value {
		if x == nil {
			return nil
		}
		scale := n.Input(firstScale + input - firstWeight)
		shaped(scale, "a scale", 0, 1)
		needSingle(scale, "a scale")
		return s.do("DequantizeLinear", x, scale, n.Input(firstZero+input-firstWeight))
	})[:2]
}

// embedAndNormalize returns the normalized sum of the embeddings, the length of each item of the batch, and the
// sum itself. toFloat is applied to what is read from each of the weights, which are inputs 2 to 6.
func (s decomposer) embedAndNormalize(n *graph.Node, positions value, toFloat func(input int, x value) value) []value {
	shape := shaped(n.Inputs[0], "the tokens", 2, 2)
	rows := func(table int, indices value) value {
		shaped(n.Input(table), "a table", 2, 2)
		return toFloat(table, s.do("Gather", graph.Of("fromStart", 1), n.Inputs[table], indices))
	}
	sum := s.plus(rows(2, n.Inputs[0]), rows(3, cmp.Or(positions, s.count(tensor.Int32, shape[1]))))
	if segments := n.Input(1); segments != nil || n.Input(4) != nil {
		shaped(segments, "segment_ids", 2, 2)
		sum = s.plus(sum, rows(4, segments))
	}
	shaped(n.Input(5), "the gain", 1, 1)
	lengths := s.do("ReduceSum", graph.Of("keepdims", 0), cmp.Or(n.Input(7), Full(s, tensor.Int32, 0, shape...)), []int{1})
	return []value{s.do("LayerNormalization", fineEpsilon(n), sum, toFloat(5, n.Inputs[5]), toFloat(6, n.Input(6))), lengths, sum}
}
