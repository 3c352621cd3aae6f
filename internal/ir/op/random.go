package op

import (
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	const uniform, normal = "dtype:i seed:f high:f low:f ", "dtype:i seed:f mean:f scale:f "
	define(decomposed(none, uniform+"shape:I!", decomposeRandom), "RandomUniform")
	define(decomposed(none, normal+"shape:I!", decomposeRandom), "RandomNormal")
	define(moving(decomposed(Arity{}, uniform, decomposeRandom)), "RandomUniformLike")
	define(moving(decomposed(Arity{}, normal, decomposeRandom)), "RandomNormalLike")
	define(moving(decomposed(Arity{}, "dtype:i seed:f", func(s decomposer, n *graph.Node) value {
		x := n.Inputs[0]
		return Cast(s, s.do("Less", s.do("Random", n.Attrs, []int(x.Shape)), Cast(s, x, tensor.Float32)), typeOf(n, "dtype", x.Type))
	})), "Bernoulli")
	// This is the Gumbel-max trick: add Gumbel noise to the log-probabilities, and take the index of the largest.
	define(decomposed(Arity{}, "dtype:i sample_size:i seed:f", func(s decomposer, n *graph.Node) value {
		shape := shaped(n.Inputs[0], "the input", 2, 2)
		noise := s.do("Log", s.do("Neg", s.do("Log", s.do("Random", n.Attrs, []int{shape[0], size(n, "sample_size", 1), shape[1]}))))
		scores := s.do("Sub", Reshape(s, Cast(s, n.Inputs[0], tensor.Float32), shape[0], 1, shape[1]), noise)
		return Cast(s, s.do("ArgMax", graph.Of("axis", 2, "keepdims", 0), scores), typeOf(n, "dtype", tensor.Int32))
	}), "Multinomial")
	// Random fills a shape with uniform numbers in [0, 1), or with normal ones if "normal" is set. With a "seed"
	// they are the same in each run.
	define(Def{Internal: true, Random: true, ValueInputs: []int{0}, Infer: func(n *graph.Node) { setOutput(n, 0, tensor.Float32, ints(n.Inputs[0])) }}, "Random")
}

func decomposeRandom(s decomposer, n *graph.Node) value {
	t, shape := tensor.Float32, n.Attrs.Ints("shape")
	if like := n.Input(0); like != nil {
		t, shape = like.Type, like.Shape
	}
	attrs, start, scale := n.Attrs, number(n, "low", 0), number(n, "high", 1)-number(n, "low", 0)
	if strings.HasPrefix(n.Op, "RandomNormal") {
		attrs, start, scale = attrs.With("normal", 1), number(n, "mean", 0), number(n, "scale", 1)
	}
	return Cast(s, s.do("Add", s.do("Mul", s.do("Random", attrs, shape), scale), start), typeOf(n, "dtype", t))
}
