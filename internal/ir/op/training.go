package op

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ErrNotFinite is the error of the operator Finite.
var ErrNotFinite = errors.New("the loss is not finite")

// NotFinite returns ErrNotFinite, wrapped with the value of the loss.
func NotFinite(loss float32) error { return fmt.Errorf("%w: it is %v", ErrNotFinite, loss) }

// DropoutKey is the index of an input that a program adds to each Dropout: one int64 that stands for the seed
// and the step.
const DropoutKey = 3

// The inputs of Update, which changes a parameter and its optimizer state in place. The scale, which
// multiplies the gradient, is optional. If rows are given, the gradient has just those rows of the parameter.
const (
	UpdateParameter = iota
	UpdateGradient
	UpdateNumbers
	UpdateScale
	UpdateRows
	UpdateState
)

// The indices of the hyperparameters in Update's input of numbers.
const (
	Rate        = iota
	DecayFactor // what the parameter is multiplied by, for decoupled weight decay
	Penalty     // how much of the parameter is added to its gradient
	ClipValue   // infinity if elements are not clipped
	ClipNorm
	Momentum
	GradientWeight // how much of the gradient is added to the momentum
	Smoothing
	SquareWeight // 1 - Smoothing, computed before rounding to float32
	Floor        // epsilon, which is added to the root of the mean square
	Correction   // the bias correction of that root
	Numbers
)

// Method selects the formula of an Update. The state tensors are the momentum and then the mean square, as far
// as they are used.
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
	// Drop zeroes a "ratio" of the elements and scales up the rest. Whether an element is dropped depends only on
	// input 1, the "seed" and the element's index.
	define(Def{Internal: true, Infer: likeInput}, "Drop")
	// Detach returns its input, and stops the gradient.
	define(Def{Internal: true, Moves: true, Infer: likeInput, Lower: func(_ Builder, n *graph.Node) *graph.Value { return n.Inputs[0] }}, "Detach")

	// PoolGrad takes a pooling's input, the gradient of its result and, for max pooling, the result itself.
	define(Def{Internal: true, Infer: likeInput}, "PoolGrad")
	// ConvGrad takes a convolution's input and the gradient of its result, and gives the gradient of its weight.
	define(Def{Internal: true, Infer: func(n *graph.Node) { reshaped(n, n.Attrs.Ints("shape")) }}, "ConvGrad")
	// NormGrad takes a normalisation's input, its gain and the gradient of its result. It gives the gradients of
	// the input, the gain and the offset.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		likeInput(n)
		setOutput(n, 1, tensor.Float32, n.Inputs[1].Shape)
		setOutput(n, 2, tensor.Float32, n.Inputs[1].Shape)
	}}, "NormGrad")
	// AttentionGrad takes Attention's inputs and the gradient of its result. It gives the gradients of Q, K and V
	// for the whole batch.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		whole := n.Inputs[4].Shape
		for i, v := range n.Inputs[:3] {
			setOutput(n, i, tensor.Float32, append(whole[:len(whole)-2:len(whole)-2], v.Shape[len(v.Shape)-2:]...))
		}
	}}, "AttentionGrad")
	// These run for their side effects. Finite fails if its input is not finite.
	define(Def{Internal: true, Infer: func(n *graph.Node) { setOutput(n, 0, tensor.Bool, nil) }}, "Update", "Finite")
}

func expandDropout(b Builder, n *graph.Node) []*graph.Value {
	x, ratio := n.Inputs[0], 0.5
	commonType(tensor.IsFloat, x)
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
