// Csv trains a perceptron on the rows of a table.
package main

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

// standardise is a custom layer. It is exported with the rest of the model, so the exported
// file takes raw rows.
func standardise(mean, deviation []float32) nn.Layer {
	return func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor {
		centred := p.Sub(x, ebb.FromSlice(p.Scope, mean, len(mean)).Move())
		spread := p.Maximum(ebb.FromSlice(p.Scope, deviation, len(mean)).Move(), ebb.Full[float32](p.Scope, 1e-6).Move())
		return p.Div(centred.Move(), spread.Move())
	}
}

func mlp(net *nn.Net, d *lesson.Data) nn.Layer {
	return nn.Sequential(
		standardise(d.Table.Mean, d.Table.Deviation),
		net.Linear(d.Shape[0], 32), nn.ReLU,
		net.Linear(32, 32), nn.ReLU,
		net.Linear(32, d.Classes),
	)
}

func main() {
	lesson.Main(lesson.Lesson{Data: lesson.Table, Model: mlp, Batch: 32, Epochs: 8, Rate: 1e-2})
}
