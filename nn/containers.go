package nn

import "github.com/ebb/ebb"

// Sequential returns a layer that runs the given layers one after another. It releases each intermediate
// result as soon as the next layer has used it.
func Sequential(layers ...Layer) Layer {
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		y := x
		for _, layer := range layers {
			before := y
			y = layer(p, before)
			if before != x && before != y {
				before.Release()
			}
		}
		return y
	}
}

// runAndMove runs a layer and moves its result, so that the operation that uses it releases it. If the result
// is x itself, it still belongs to the caller and is not moved.
func runAndMove(layer Layer, p Pass, x *ebb.Tensor) *ebb.Tensor {
	if y := layer(p, x); y != x {
		return y.Move()
	}
	return x
}

// Residual returns the layer body(x) + shortcut(x). A nil shortcut is x itself.
func Residual(body, shortcut Layer) Layer {
	if shortcut == nil {
		shortcut = Sequential()
	}
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		return p.Add(runAndMove(body, p, x), runAndMove(shortcut, p, x))
	}
}

// Branches returns a layer that gives x to each branch, and concatenates their results along an axis.
func Branches(axis int, branches ...Layer) Layer {
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		parts := make([]*ebb.Tensor, len(branches))
		for i, branch := range branches {
			parts[i] = runAndMove(branch, p, x)
		}
		return p.Concat(axis, parts...)
	}
}
