// Package nn builds networks from layers. A network runs eagerly or as a planned program,
// and exports to ONNX.
//
//	net := nn.New(rt, 1)
//	defer net.Close()
//	model := nn.Sequential(net.Linear(4, 16), nn.ReLU, net.Linear(16, 3))
package nn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/ebb/ebb"
)

// Pass is the scope that a layer computes in, and whether it is for training.
type Pass struct {
	*ebb.Scope
	Training bool
}

// Layer computes a result from x, and neither changes nor releases x. The first axis of both is the batch.
// Calling a layer runs it eagerly. An error is carried by the result: see [ebb.Tensor.Err].
type Layer func(p Pass, x *ebb.Tensor) *ebb.Tensor

// Net makes layers and owns their tensors. Making layers is not safe for concurrent use.
type Net struct {
	rt         *ebb.Runtime
	scope      *ebb.Scope
	random     *rand.Rand
	counts     map[string]int
	tensors    map[string]*ebb.Tensor
	parameters []*ebb.Tensor
	programs   []*ebb.Program
}

// New returns a net, which must be closed. Its initial weights depend only on the seed and the order in which
// its layers are made.
func New(rt *ebb.Runtime, seed uint64) *Net {
	return &Net{
		rt: rt, scope: rt.Scope(context.Background()), random: rand.New(rand.NewPCG(seed, 0)),
		counts: map[string]int{}, tensors: map[string]*ebb.Tensor{},
	}
}

// Close frees the net's tensors and programs. If making one of them failed, and that error has not been
// observed yet, Close returns it.
func (n *Net) Close() error {
	var errs []error
	for _, p := range n.programs {
		errs = append(errs, p.Close())
	}
	return errors.Join(append(errs, n.scope.Close())...)
}

// next returns the prefix of the next layer of a kind, such as "linear0.".
func (n *Net) next(kind string) string {
	n.counts[kind]++
	return fmt.Sprintf("%s%d.", kind, n.counts[kind]-1)
}

// Parameter returns a new float32 tensor to train, for use in a custom layer. If the name is taken, a number
// is added to it.
func (n *Net) Parameter(name string, init Initializer, shape ...int) *ebb.Tensor {
	t := n.tensor(name, init, shape...).RequireGrad()
	n.parameters = append(n.parameters, t)
	return t
}

func (n *Net) tensor(name string, init Initializer, shape ...int) *ebb.Tensor {
	for base, i := name, 1; n.tensors[name] != nil; i++ {
		name = fmt.Sprint(base, i)
	}
	n.tensors[name] = n.scope.Make(ebb.Float32, shape, func(data []byte) error {
		fill(data, init(n.random, shape))
		return nil
	})
	return n.tensors[name]
}

// Parameters returns the tensors to train, in the order that they were made.
func (n *Net) Parameters() []*ebb.Tensor { return slices.Clone(n.parameters) }

// Tensors returns every tensor that training changes, by name: the parameters and the running statistics.
func (n *Net) Tensors() map[string]*ebb.Tensor { return maps.Clone(n.tensors) }

func (n *Net) trace(f func(s *ebb.Scope, inputs ...*ebb.Tensor) *ebb.Tensor, inputs int) *ebb.Program {
	p := n.rt.Trace(func(s *ebb.Scope, given ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		if len(given) != inputs {
			return nil, fmt.Errorf("the program takes %d inputs, not %d", inputs, len(given))
		}
		return []*ebb.Tensor{f(s, given...)}, nil
	})
	n.programs = append(n.programs, p)
	return p
}

// Predictor returns a model as a planned program for inference. It belongs to the net.
func (n *Net) Predictor(model Layer) *ebb.Program {
	return n.trace(func(s *ebb.Scope, in ...*ebb.Tensor) *ebb.Tensor { return s.Detach(model(Pass{Scope: s}, in[0])) }, 1)
}

// Objective returns the program to pass to an optimizer's Step. It takes a batch and its labels, runs the
// model in training mode, and returns the loss. It belongs to the net.
func (n *Net) Objective(model Layer, loss Loss) *ebb.Program {
	return n.trace(func(s *ebb.Scope, in ...*ebb.Tensor) *ebb.Tensor { return loss(s, model(Pass{s, true}, in[0]), in[1]) }, 2)
}

// Export writes a model for inference as an ONNX file. Its input x has the type and shape of the example
// batch, but with any batch size, and its output is y.
func (n *Net) Export(w io.Writer, model Layer, example *ebb.Tensor) error {
	p := n.Predictor(model)
	return errors.Join(p.Export(n.scope, w, n.tensors, example), p.Close())
}
