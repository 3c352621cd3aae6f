package arch

import (
	"hash/fnv"
	"math/rand/v2"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Trainable is the graph of a model's loss on a packed batch. Its inputs are the ones that it declares, then one for
// each parameter, and then a random key if it has dropout. The first of them is a bool that turns dropout on.
type Trainable struct {
	*graph.Model
	// Parameters are the values that training starts from, all float32, under the names that they are saved by.
	Parameters []*weight.Weight
	// FrozenTensors and FrozenNumbers count the weights that are not trained.
	FrozenTensors int
	FrozenNumbers int64

	training, key value
	dropoutRatio  float64
	dropouts      int
}

func newTrainable(files []*weight.File, dropoutRatio float64) *Trainable {
	t := &Trainable{Model: &graph.Model{Graph: new(graph.Graph), Files: files}, dropoutRatio: dropoutRatio}
	t.training = t.declare("training", tensor.Bool)
	return t
}

// declare adds an input that is a vector. It must come before any parameter.
func (t *Trainable) declare(name string, dtype tensor.DType) value {
	t.Inputs = append(t.Inputs, graph.Port{Name: name, Type: dtype, Shape: []int{-1}, Axes: []string{""}})
	return t.Graph.Input(name)
}

func (t *Trainable) parameter(initial *weight.Weight) value {
	t.Parameters = append(t.Parameters, initial)
	return t.Graph.Input(initial.Name)
}

func (t *Trainable) dropout(x value) value {
	if t.dropoutRatio == 0 {
		return x
	}
	if t.key == nil {
		t.key = new(graph.Value)
	}
	t.dropouts++
	return t.Graph.Add("Dropout", graph.Of("seed", t.dropouts), x, op.Number(tensor.Float32, t.dropoutRatio), t.training, t.key)
}

// finish sets the graph's outputs, of which the first is the loss.
func (t *Trainable) finish(outputs ...value) {
	if t.key != nil {
		t.Graph.Inputs = append(t.Graph.Inputs, t.key)
	}
	t.Graph.Outputs = outputs
	t.Graph.Sweep()
}

// drawn is the source of a new float32 weight. Each element follows from the seed, the weight's name and its index.
type drawn struct {
	seed uint64
	draw func(*rand.Rand) float64
}

func drawnWeight(name string, shape tensor.Shape, seed uint64, draw func(*rand.Rand) float64) *weight.Weight {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // it cannot fail
	return weight.New(name, tensor.Float32, shape, drawn{rand.NewPCG(seed, hash.Sum64()).Uint64(), draw})
}

func filledWeight(name string, shape tensor.Shape, element float64) *weight.Weight {
	return drawnWeight(name, shape, 0, func(*rand.Rand) float64 { return element })
}

func (d drawn) Read(dst []byte, offset int) error {
	source := new(rand.PCG)
	random, elements := rand.New(source), tensor.As[float32](dst)
	for i := range elements {
		source.Seed(d.seed, uint64(offset/4+i))
		elements[i] = float32(d.draw(random))
	}
	return nil
}
