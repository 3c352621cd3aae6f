package op

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ErrNotFinite is the error of Finite.
var ErrNotFinite = errors.New("the loss is not finite")

// NotFinite returns that error for a loss.
func NotFinite(loss float32) error { return fmt.Errorf("%w: it is %v", ErrNotFinite, loss) }

// DropoutKey is the input that a program adds to each Dropout: one int64 for the seed and the step.
const DropoutKey = 3

// The inputs of Update, which changes its parameter and its state in place. Scale, for the
// gradient, is optional. With Rows, the gradient has just those rows of the parameter.
const (
	UpdateParameter = iota
	UpdateGradient
	UpdateNumbers
	UpdateScale
	UpdateRows
	UpdateState
)

// The elements of an Update's numbers.
const (
	Rate      = iota
	Keep      // what the parameter is multiplied by, for decoupled weight decay
	Penalty   // how much of the parameter is added to its gradient
	ClipValue // or infinity
	ClipNorm
	Momentum
	Fresh // how much of the gradient is added to the momentum
	Smoothing
	FreshSquare // 1 - Smoothing, without its rounding
	Floor       // what is added to the root of the mean square
	Correction  // of that root
	Numbers
)

// Method is the form of an Update. Its state is the momentum, and then the mean square.
type Method struct {
	Momentum, Nesterov, MeanSquare bool
	// Late applies the momentum after dividing by the root mean square, as RMSProp does.
	Late bool
}

// States returns how many tensors of state each parameter has.
func (m Method) States() (count int) {
	for _, has := range []bool{m.Momentum, m.MeanSquare} {
		if has {
			count++
		}
	}
	return count
}

func init() {
	define(Def{
		In: Arity{1, 3}, Out: Arity{1, 2}, Attrs: "ratio:f seed:i is_test:i", Moved: map[string]int{"ratio": 1}, ValueInputs: []int{1, 2}, Expand: expandDropout,
	}, "Dropout")
	// Drop zeroes a "ratio" of the elements and scales the rest. Which ones follows from input 1, its "seed" and their indices.
	define(Def{Internal: true, Infer: likeInput}, "Drop")
	// Detach is its input, with no gradient.
	define(Def{Internal: true, Moves: true, Infer: likeInput, Lower: func(_ Builder, n *graph.Node) *graph.Value { return n.Inputs[0] }}, "Detach")

	// PoolGrad takes a pooling's input, its result's gradient and, for a maximum, its result.
	define(Def{Internal: true, Infer: likeInput}, "PoolGrad")
	// ConvGrad takes a convolution's input and its result's gradient, and gives that of its weight.
	define(Def{Internal: true, Infer: func(n *graph.Node) { reshaped(n, n.Attrs.Ints("shape")) }}, "ConvGrad")
	// NormGrad takes a norm's input and gain and its result's gradient, and gives those of input, gain and offset.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		likeInput(n)
		yield(n, 1, tensor.Float32, n.Inputs[1].Shape)
		yield(n, 2, tensor.Float32, n.Inputs[1].Shape)
	}}, "NormGrad")
	// AttentionGrad takes Attention's inputs and then its result's gradient, and gives those of Q, K and V for the whole batch.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		whole := n.Inputs[4].Shape
		for i, v := range n.Inputs[:3] {
			yield(n, i, tensor.Float32, append(whole[:len(whole)-2:len(whole)-2], v.Shape[len(v.Shape)-2:]...))
		}
	}}, "AttentionGrad")
	// These run for their effect. Finite fails unless its input is.
	define(Def{Internal: true, Infer: func(n *graph.Node) { yield(n, 0, tensor.Bool, nil) }}, "Update", "Finite")
}

func expandDropout(b Builder, n *graph.Node) []*graph.Value {
	x, ratio := n.Inputs[0], 0.5
	alike(tensor.IsFloat, x)
	needSingle(n.Input(1), "the ratio")
	needSingle(n.Input(2), "training_mode")
	if given := floats(n.Input(1)); given != nil {
		ratio = given[0]
	}
	if training, _ := n.Input(2).Scalar(); training == 0 || ratio == 0 {
		return []*graph.Value{x, Full(b, tensor.Bool, 1, x.Shape...)}
	}
	if !(ratio > 0 && ratio < 1) {
		rejectf("its ratio %v is not from 0 to below 1", ratio)
	}
	key, attrs := n.Input(DropoutKey), graph.Of("ratio", float32(ratio), "seed", n.Attrs.Int("seed", 0))
	if key == nil {
		key = Ints(0)
	}
	return []*graph.Value{b.Add("Drop", attrs, x, key), Cast(b, b.Add("Drop", attrs, Full(b, x.Type, 1, x.Shape...), key), tensor.Bool)}
}
