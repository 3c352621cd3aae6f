package target

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// NewBinding returns the binding that a node starts with: everything row-major.
func NewBinding(n *graph.Node) *Binding {
	b := &Binding{Node: n, In: make([]Operand, len(n.Inputs)), Out: make([]tensor.Layout, len(n.Outputs))}
	for i, v := range n.Inputs {
		if v != nil {
			b.In[i].Layout = tensor.RowMajor(v.Shape)
		}
	}
	for i, v := range n.Outputs {
		b.Out[i] = tensor.RowMajor(v.Shape)
	}
	return b
}

// Pack returns a small constant's elements in a packing, on the Go heap.
func Pack(d *tensor.Dense, p weight.Packing) []byte {
	packed := tensor.Aligned(4 * p.Len())
	p.Pack(packed, d.Data, 0)
	return packed
}

// Empty reports whether a node has nothing to compute, since no output has elements.
func Empty(n *graph.Node) bool {
	for _, v := range n.Outputs {
		if v.Shape.Len() > 0 {
			return false
		}
	}
	return true
}

// Evaluate computes a node whose inputs are small constants, on the Go heap, and makes its outputs constants.
func Evaluate(d Target, n *graph.Node) error {
	d = d.Host()
	for _, v := range n.Outputs {
		v.Const, v.Producer = tensor.NewDense(v.Type, v.Shape), nil
	}
	if Empty(n) {
		return nil
	}
	b := NewBinding(n)
	if err := d.Bind(b); err != nil {
		return err
	}
	e := evaluation{device: d}
	d.Begin(&e.call)
	defer d.End(&e.call)
	in, out := make([][]byte, len(n.Inputs)), make([][]byte, len(n.Outputs))
	for i, v := range n.Inputs {
		if v != nil && b.In[i].Packing != nil {
			in[i] = Pack(v.Const, b.In[i].Packing)
		} else if v != nil {
			in[i] = e.relayout(v.Type, v.Const.Data, tensor.RowMajor(v.Shape), b.In[i].Layout)
		}
	}
	for i, v := range n.Outputs {
		out[i] = v.Const.Data
		if b.View && len(out[i]) > 0 {
			out[i] = in[0][b.Offset*v.Type.Size():]
		}
	}
	if b.Run != nil {
		e.call.Scratch = tensor.Aligned(b.Scratch)
		e.run(b.Run, in, out)
	}
	for i, v := range n.Outputs {
		copy(v.Const.Data, e.relayout(v.Type, out[i], b.Out[i], tensor.RowMajor(v.Shape)))
	}
	return e.err
}

type evaluation struct {
	device Target
	call   Call
	err    error
}

func (e *evaluation) run(k Kernel, in, out [][]byte) {
	e.call.In, e.call.Out = in, out
	if e.err == nil {
		e.err = k(&e.call)
	}
}

func (e *evaluation) relayout(t tensor.DType, data []byte, from, to tensor.Layout) []byte {
	if from.Same(to) || from.Shape.Len() == 0 {
		return data
	}
	moved := tensor.Aligned(tensor.Bytes(t, to.Shape.Len()))
	e.run(e.device.Copy(t, from, to), [][]byte{data}, [][]byte{moved})
	return moved
}
