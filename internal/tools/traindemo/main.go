// Traindemo trains the built-in model from scratch, and writes it to the file that its argument names.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/demo"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/internal/tools/figures"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

const side, width, batch, steps = 96, 16, 16, 1000

func classifier(net *nn.Net) nn.Layer {
	conv := func(in, stride int) nn.Layer {
		return nn.Sequential(net.Conv(in, width, 3, nn.Same(3, stride)), net.BatchNorm(width), nn.ReLU)
	}
	block := func() nn.Layer { return nn.Residual(nn.Sequential(conv(width, 1), conv(width, 1)), nil) }
	return nn.Sequential(
		conv(3, 2), block(), block(), block(), conv(width, 2), conv(width, 2), block(),
		nn.GlobalAveragePool, net.Linear(width, len(demo.Classes)),
	)
}

func train(rt *ebb.Runtime, s *ebb.Scope, net *nn.Net, file string) error {
	model := classifier(net)
	loader, err := data.NewLoader(s, figures.Set{Examples: batch * steps, Side: side, Seed: 1}, data.Config{Batch: batch})
	if err != nil {
		return err
	}
	defer loader.Close()
	optimizer, err := optim.New(rt, net.Parameters(), optim.Config{Method: optim.Adam{}, Rate: 5e-3, Schedule: optim.Cosine(steps)})
	if err != nil {
		return err
	}
	defer optimizer.Close()
	var examples []*ebb.Tensor
	for objective := net.Objective(model, nn.CrossEntropy); optimizer.Steps() < steps; {
		examples, err = loader.Next()
		if err == nil {
			_, err = optimizer.Step(s, objective, examples...)
		}
		if err != nil {
			return err
		}
	}
	probabilities := func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor { return p.Softmax(model(p, x), -1) }
	return atomicfile.Write(file, func(w io.Writer) error { return net.Export(w, probabilities, examples[0]) })
}

func main() {
	rt, err := ebb.New()
	if err != nil || len(os.Args) != 2 {
		log.Fatal(errors.Join(err, errors.New("usage: traindemo FILE.onnx")))
	}
	s, net := rt.Scope(context.Background()), nn.New(rt, 1)
	if err := errors.Join(train(rt, s, net, os.Args[1]), s.Close(), net.Close(), rt.Close()); err != nil {
		log.Fatal(err)
	}
}
