// Googlenet trains inception blocks, after Szegedy and others (2014), scaled down for small pictures.
package main

import (
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

func googlenet(net *nn.Net, d *lesson.Data) nn.Layer {
	conv := func(in, out, kernel int) nn.Layer {
		return nn.Sequential(net.Conv(in, out, kernel, nn.Same(kernel, 1)), nn.ReLU)
	}
	// A block concatenates four parallel branches, which together output 4*width channels.
	inception := func(in, width int) nn.Layer {
		return nn.Branches(1,
			conv(in, width, 1),
			nn.Sequential(conv(in, width, 1), conv(width, 2*width, 3)),
			nn.Sequential(conv(in, width/2, 1), conv(width/2, width/2, 5)),
			nn.Sequential(nn.MaxPool(3, nn.Same(3, 1)), conv(in, width/2, 1)),
		)
	}
	halve := nn.MaxPool(3, nn.Same(3, 2))
	return nn.Sequential(
		conv(d.Shape[0], 32, 3), halve,
		inception(32, 16), inception(64, 16), halve,
		inception(64, 32), inception(128, 32),
		nn.GlobalAveragePool, nn.Dropout(0.2), net.Linear(128, d.Classes),
	)
}

func main() {
	lesson.Main(lesson.Lesson{Data: lesson.Pictures, Model: googlenet, Batch: 32, Epochs: 3, Rate: 2e-3})
}
