// Lenet trains two convolutions and two linear layers, after LeCun and others (1998), with
// the widths and activations that are usual today.
package main

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

func lenet(net *nn.Net, d *lesson.Data) nn.Layer {
	plain := ebb.Window{}
	outputSide := func(side int) int { return ((side-4)/2 - 4) / 2 }
	return nn.Sequential(
		net.Conv(d.Shape[0], 32, 5, plain), nn.ReLU, nn.MaxPool(2, plain),
		net.Conv(32, 64, 5, plain), nn.ReLU, nn.MaxPool(2, plain),
		nn.Flatten,
		net.Linear(64*outputSide(d.Shape[1])*outputSide(d.Shape[2]), 256), nn.ReLU,
		net.Linear(256, d.Classes),
	)
}

func main() {
	lesson.Main(lesson.Lesson{Data: lesson.Pictures, Model: lenet, Batch: 64, Epochs: 3, Rate: 2e-3})
}
