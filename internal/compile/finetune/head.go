package finetune

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// MaxClasses is the most outputs that a new head may have.
const MaxClasses = 1 << 20

// Head is the last layer of a model, which gives a score for each class.
type Head struct {
	// Weight and Bias are its constants. Bias may be nil.
	Weight, Bias *graph.Value
	Classes      int

	model *graph.Model
	node  *graph.Node
	axis  int // of the classes in Weight
	// shapes are the constants that tell a later Reshape or Resize the number of classes.
	shapes []*graph.Value
}

// These may follow a head, since they work for any number of classes.
var afterHead = []string{
	"Identity", "Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu", "Dropout", "Cast", "Flatten", "Squeeze", "Unsqueeze", "Reshape", "Transpose", "Resize",
	"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean", "ReduceMax", "Gather", "Slice",
}

// FindHead finds the layer that gives a model's first output. The graph's operators must have been checked,
// and stored is as for [Find].
func FindHead(m *graph.Model, stored map[*graph.Value]bool) (*Head, error) {
	h := &Head{model: m}
	if err := h.find(stored); err != nil {
		return nil, fmt.Errorf("it cannot get a new head: %w", err)
	}
	return h, nil
}

func (h *Head) find(stored map[*graph.Value]bool) error {
	g := h.model.Graph
	if len(g.Outputs) == 0 {
		return errors.New("it has no output")
	}
	for v := g.Outputs[0]; h.node == nil; {
		n := v.Producer
		if n == nil {
			return errors.New("no layer computes its first output")
		}
		v = n.Input(0)
		switch {
		case slices.Contains([]string{"Gemm", "MatMul", "Conv", "ConvTranspose"}, n.Op):
			h.node = n
		case n.Op == "Add" && h.Bias == nil && storedAs(n.Inputs[1]).Constant():
			h.Bias = storedAs(n.Inputs[1])
		case n.Op == "Add" && h.Bias == nil && storedAs(v).Constant():
			h.Bias, v = storedAs(v), n.Inputs[1]
		case (n.Op == "Mul" || n.Op == "Div") && n.Inputs[1].Constant() && n.Inputs[1].Shape.Len() == 1:
		case slices.Contains(afterHead, n.Op):
			if n.Op == "Reshape" || n.Op == "Resize" {
				h.shapes = append(h.shapes, storedAs(n.Inputs[len(n.Inputs)-1]))
			}
		default:
			return fmt.Errorf("its first output comes from %s, and not from a linear layer or a convolution", n.Label())
		}
	}
	if err := h.findWeight(); err != nil {
		return err
	}
	h.shapes = slices.DeleteFunc(h.shapes, func(v *graph.Value) bool {
		return v.Const == nil || v.Type != tensor.Int64 || h.classAxis(sizes(v)) < 0
	})
	for _, v := range append([]*graph.Value{h.Weight, h.Bias}, h.shapes...) {
		_, isStored := stored[v]
		switch {
		case v == nil:
		case !isStored || v.Type != tensor.Float32 && !slices.Contains(h.shapes, v):
			return fmt.Errorf("%s does not have plain float32 weights", h.node.Label())
		case readers(g, v) > 1:
			return fmt.Errorf("its last layer shares %q with another: export it without tied or merged weights", v.Name)
		}
	}
	return nil
}

func (h *Head) findWeight() error {
	n := h.node
	if n.Op == "MatMul" || n.Op == "ConvTranspose" || n.Op == "Gemm" && !n.Attrs.Flag("transB") {
		h.axis = 1
	}
	h.Weight = storedAs(n.Inputs[1])
	if t := h.Weight.Producer; t != nil && t.Op == "Transpose" && !slices.Equal(t.Attrs.Ints("perm"), []int{0, 1}) {
		h.Weight, h.axis = storedAs(t.Inputs[0]), 1-h.axis
	}
	isConv, rank := n.Op == "Conv" || n.Op == "ConvTranspose", len(h.Weight.Shape)
	switch {
	case !h.Weight.Constant() || rank < 2 || !isConv && rank > 2 || h.Weight.Shape.Len() == 0:
		return fmt.Errorf("%s does not have plain float32 weights", n.Label())
	case n.Attrs.Int("group", 1) != 1:
		return fmt.Errorf("%s has groups", n.Label())
	case n.Input(2) != nil && h.Bias != nil:
		return fmt.Errorf("%s has two biases", n.Label())
	case n.Input(2) != nil:
		h.Bias = storedAs(n.Inputs[2])
	}
	h.Classes = h.Weight.Shape[h.axis]
	if h.Bias != nil && (h.Bias.Shape.Len() != h.Classes || !slices.Contains(h.Bias.Shape, h.Classes)) {
		return fmt.Errorf("%s does not have one bias for each class", n.Label())
	}
	return nil
}

// readers counts the nodes that read the elements of a constant, under any of its names.
func readers(g *graph.Graph, constant *graph.Value) (count int) {
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			for i, v := range n.Inputs {
				if v != nil && n.Op != "Identity" && op.ReadsElements(n, i) && storedAs(v) == constant {
					count++
				}
			}
		}
		return nil
	})
	return count
}

// sizes returns the elements of a small Int64 constant.
func sizes(v *graph.Value) (shape []int) {
	for _, size := range tensor.As[int64](v.Const.Data) {
		shape = append(shape, int(size))
	}
	return shape
}

// classAxis returns the axis of the classes in the shape of a value after the head, or -1.
func (h *Head) classAxis(shape []int) int {
	if len(h.Weight.Shape) > 2 && len(shape) > 1 && shape[1] == h.Classes {
		return 1
	}
	for axis, size := range slices.Backward(shape) {
		if size == h.Classes && (axis > 0 || len(shape) == 1) {
			return axis
		}
	}
	return -1
}

func (h *Head) resized(shape []int, classes int) []int {
	shape = slices.Clone(shape)
	if axis := h.classAxis(shape); axis >= 0 {
		shape[axis] = classes
	}
	return shape
}

// Replace gives the head new weights for some number of classes, drawn as PyTorch draws those of a new
// layer. It changes the model's outputs to match, and returns the constants that it has changed.
func (h *Head) Replace(classes int, seed uint64) ([]*graph.Value, error) {
	shape := slices.Clone(h.Weight.Shape)
	shape[h.axis] = classes
	if classes < 1 || classes > MaxClasses || shape.Check() != nil {
		return nil, fmt.Errorf("a head can have from 1 to %d outputs, not %d", MaxClasses, classes)
	}
	h.resizeOutputs(classes)
	bound := 1 / math.Sqrt(float64(shape.Len()/classes))
	changed := map[*graph.Value]*weight.Weight{h.Weight: weight.New(h.Weight.Name, tensor.Float32, shape, uniform{seed, bound})}
	if h.Bias != nil {
		shape := slices.Clone(h.Bias.Shape)
		axis := h.classAxis(shape)
		if axis < 0 || h.Classes == 1 && len(shape) == len(h.Weight.Shape)-1 { // as in [classes, 1, 1]
			axis = 0
		}
		shape[axis] = classes
		changed[h.Bias] = weight.New(h.Bias.Name, tensor.Float32, shape, uniform{^seed, bound})
	}
	for _, v := range h.shapes {
		changed[v] = weight.FromDense(v.Name, tensor.Ints(h.resized(sizes(v), classes)...))
	}
	var values []*graph.Value
	for v, w := range changed {
		replacement, err := graph.FromWeight(w)
		if err != nil {
			return nil, err
		}
		*v, values = *replacement, append(values, v)
	}
	h.Classes = classes
	return values, nil
}

// resizeOutputs changes the declared shape of each output that follows the head.
func (h *Head) resizeOutputs(classes int) {
	g, follows := h.model.Graph, map[*graph.Node]bool{h.node: true}
	for _, n := range g.Nodes {
		follows[n] = follows[n] || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && follows[v.Producer] })
	}
	for i, v := range g.Outputs {
		if port := &h.model.Outputs[i]; follows[v.Producer] {
			port.Shape = h.resized(port.Shape, classes)
		}
	}
}

// uniform is a source of numbers from -bound to bound. Each depends only on the seed and its index, so any part can be read.
type uniform struct {
	seed  uint64
	bound float64
}

func (u uniform) Read(dst []byte, offset int) error {
	source := rand.NewPCG(0, 0)
	random, numbers := rand.New(source), tensor.As[float32](dst)
	for i := range numbers {
		source.Seed(u.seed, uint64(offset/4+i))
		random.Uint64() // the first number from neighbouring seeds is less well mixed
		numbers[i] = float32(u.bound * (2*random.Float64() - 1))
	}
	return nil
}
