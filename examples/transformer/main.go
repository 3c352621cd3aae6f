// Transformer trains a small causal transformer to predict the bytes of a text, and writes some.
package main

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

const size, heads = 64, 4

func transformer(net *nn.Net, d *lesson.Data) nn.Layer {
	positions := net.Parameter("places", nn.Normal(0.5), lesson.Length, size)
	addPositions := func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor {
		return p.Add(x, p.Slice(positions, 0, 0, x.Shape()[1]).Move())
	}
	block := func() nn.Layer {
		return nn.Sequential(
			nn.Residual(nn.Sequential(net.LayerNorm(size), net.Attention(size, heads, true)), nil),
			nn.Residual(nn.Sequential(net.LayerNorm(size), net.Linear(size, 4*size), nn.GELU, net.Linear(4*size, size)), nil),
		)
	}
	return nn.Sequential(net.Embedding(d.Classes, size), addPositions, block(), block(), net.LayerNorm(size), net.Linear(size, d.Classes))
}

func main() {
	var model nn.Layer
	build := func(net *nn.Net, d *lesson.Data) nn.Layer {
		model = transformer(net, d)
		return model
	}
	write := func(s *ebb.Scope) error {
		s.RecordGradients(false)
		return lesson.Write(s, func(text []int64) *ebb.Tensor {
			recent := text[max(len(text)-lesson.Length, 0):]
			return model(nn.Pass{Scope: s}, ebb.FromSlice(s, recent, 1, len(recent)).Move())
		})
	}
	lesson.Main(lesson.Lesson{Data: lesson.Text, Model: build, Batch: 32, Epochs: 3, Rate: 5e-3, After: write})
}
