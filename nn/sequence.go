package nn

import (
	"math"

	"github.com/ebb/ebb"
)

// Recurrent is an LSTM or a GRU, over inputs of shape [batch, steps, size].
type Recurrent struct {
	weights, recurrence, bias *ebb.Tensor
	hasCell                   bool
}

// State is what a Recurrent carries from one step to the next. The zero value is the initial state.
type State struct{ Hidden, Cell *ebb.Tensor }

// LSTM returns a long short-term memory with the given input and hidden sizes.
func (n *Net) LSTM(in, out int) *Recurrent { return n.recurrent("lstm", 4, in, out) }

// GRU returns a gated recurrent unit with the given input and hidden sizes.
func (n *Net) GRU(in, out int) *Recurrent { return n.recurrent("gru", 3, in, out) }

func (n *Net) recurrent(kind string, gates, in, out int) *Recurrent {
	name, init := n.next(kind), Uniform(1/math.Sqrt(float64(out)))
	return &Recurrent{
		n.Parameter(name+"weight", init, gates*out, in), n.Parameter(name+"recurrence", init, gates*out, out),
		n.Parameter(name+"bias", init, 2*gates*out), kind == "lstm",
	}
}

// Continue runs from the given state, and returns each step's result and the final state.
func (r *Recurrent) Continue(p Pass, x *ebb.Tensor, from State) (y *ebb.Tensor, last State) {
	if r.hasCell {
		y, last.Hidden, last.Cell = p.LSTM(x, r.weights, r.recurrence, r.bias, from.Hidden, from.Cell)
	} else {
		y, last.Hidden = p.GRU(x, r.weights, r.recurrence, r.bias, from.Hidden)
	}
	return y, last
}

// Layer runs from the initial state, and returns each step's result. Its method value is a [Layer].
func (r *Recurrent) Layer(p Pass, x *ebb.Tensor) *ebb.Tensor {
	y, last := r.Continue(p, x, State{})
	last.Hidden.Release()
	last.Cell.Release()
	return y
}

// Attention returns self-attention with several heads, over inputs of shape [batch, steps, size].
// If it is causal, no step sees a later one.
func (n *Net) Attention(size, heads int, causal bool) Layer {
	query, key, value, out := n.Linear(size, size), n.Linear(size, size), n.Linear(size, size), n.Linear(size, size)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		steps, each := append(x.Shape(), 0, 0)[1], size/max(heads, 1)
		split := func(project Layer, order ...int) *ebb.Tensor {
			return p.Transpose(p.Reshape(project(p, x).Move(), -1, steps, heads, each).Move(), order...).Move()
		}
		scale := ebb.Full(p.Scope, float32(1/math.Sqrt(float64(each)))).Move()
		scores := p.Mul(p.MatMul(split(query, 0, 2, 1, 3), split(key, 0, 2, 3, 1)).Move(), scale)
		if causal {
			scores = p.Add(scores.Move(), causalMask(p.Scope, steps).Move())
		}
		mixed := p.Transpose(p.MatMul(p.Softmax(scores.Move(), -1).Move(), split(value, 0, 2, 1, 3)).Move(), 0, 2, 1, 3)
		joined := p.Reshape(mixed.Move(), -1, steps, size)
		defer joined.Release()
		return out(p, joined)
	}
}

func causalMask(s *ebb.Scope, steps int) *ebb.Tensor {
	positions := make([]int32, steps)
	for i := range positions {
		positions[i] = int32(i)
	}
	later := s.Greater(ebb.FromSlice(s, positions, 1, steps).Move(), ebb.FromSlice(s, positions, steps, 1).Move())
	return s.Where(later.Move(), ebb.Full(s, float32(math.Inf(-1))).Move(), ebb.Full[float32](s, 0).Move())
}
