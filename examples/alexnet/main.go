// Alexnet trains five convolutions and three linear layers with dropout, after Krizhevsky and
// others (2012), scaled down for small pictures.
package main

import (
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

func alexnet(net *nn.Net, d *lesson.Data) nn.Layer {
	conv := func(in, out, kernel int) nn.Layer {
		return nn.Sequential(net.Conv(in, out, kernel, nn.Same(kernel, 1)), nn.ReLU)
	}
	overlapping := nn.MaxPool(3, nn.Same(3, 2))
	outputSide := func(side int) int { return (side + 7) / 8 }
	return nn.Sequential(
		conv(d.Shape[0], 32, 5), overlapping,
		conv(32, 64, 5), overlapping,
		conv(64, 96, 3), conv(96, 96, 3), conv(96, 64, 3), overlapping,
		nn.Flatten,
		nn.Dropout(0.3), net.Linear(64*outputSide(d.Shape[1])*outputSide(d.Shape[2]), 256), nn.ReLU,
		nn.Dropout(0.3), net.Linear(256, 256), nn.ReLU,
		net.Linear(256, d.Classes),
	)
}

func main() {
	lesson.Main(lesson.Lesson{Data: lesson.Pictures, Model: alexnet, Batch: 32, Epochs: 2, Rate: 1e-3})
}
