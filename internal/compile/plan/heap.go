package plan

import (
	"reflect"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
)

// Estimates of the Go heap that the parts of a plan keep, and that planning takes. Tests hold them to measurements.
const (
	planHeapBytes = 512
	// A kernel keeps closures and layouts, more of them for each operand.
	kernelHeapBytes, kernelOperandHeapBytes = 256, 128
	copyHeapBytes, loadHeapBytes            = 512, 192
	shapeHeapBytes                          = 24
	callHeapBytes, programHeapBytes         = 192, 80

	planningBytesPerNode, planningBytesPerOperand = 960, 208
)

// sliceBytes returns the size of the array behind a slice.
func sliceBytes[T any](s []T) int64 { return int64(cap(s)) * int64(reflect.TypeFor[T]().Size()) }

// countKernel adds the kernel of a binding to the plan's heap.
func (p *Plan) countKernel(n *graph.Node, b *target.Binding) {
	switch {
	case b.View:
	case n.Op == "Concat":
		for _, in := range b.In {
			p.kernelBytes += int64(copyHeapBytes * bit(!in.Placed))
		}
	default:
		p.kernelBytes += int64(kernelHeapBytes + kernelOperandHeapBytes*(len(b.In)+len(b.Out)))
	}
}

// Bytes estimates the Go heap that the plan keeps, besides the graph of its program.
func (p *Plan) Bytes() int64 {
	total := planHeapBytes + p.kernelBytes + sliceBytes(p.Steps) + sliceBytes(p.Values) +
		sliceBytes(p.Outputs) + sliceBytes(p.Weights) + sliceBytes(p.Constants)
	for _, c := range p.Constants {
		total += int64(len(c.Data))
	}
	for i := range p.Steps {
		s := &p.Steps[i]
		total += shapeHeapBytes + sliceBytes(s.Allocs) + sliceBytes(s.In[:len(s.In):len(s.In)]) + sliceBytes(s.Out) + sliceBytes(s.then)
		if c := s.Call; c != nil {
			total += callHeapBytes + sliceBytes(c.Args) + sliceBytes(c.Results)
			if c.Kind == Once && c.Programs[0] != Identity { // the program was made for this plan
				total += programHeapBytes + c.Programs[0].Graph.HeapBytes()
			}
		}
	}
	if p.Backward != nil {
		total += programHeapBytes + p.Backward.Program.Graph.HeapBytes()
	}
	return total
}

// PlanningBytes estimates the most Go heap that is in use while [Make] plans the request, the plan included.
// It leaves out garbage. Trying smaller plans for a limit that the fastest one exceeds takes several times as
// much, depending on how many tiles they have.
func (r *Request) PlanningBytes() int64 {
	nodes, operands := r.Program.size()
	total := planHeapBytes + planningBytesPerNode*nodes + planningBytesPerOperand*operands
	if r.Gradients != nil || r.Step != nil {
		total *= 4 // the backward nodes, and the copy in which values are recomputed
	}
	return total
}

// size counts the nodes of the program and its subgraphs, and their inputs and outputs.
func (p *Program) size() (nodes, operands int64) {
	p.counted.Do(func() { p.nodes, p.operands = p.count() })
	return p.nodes, p.operands
}

func (p *Program) count() (nodes, operands int64) {
	_ = p.Graph.Walk(func(g *graph.Graph) error {
		nodes += int64(len(g.Nodes))
		operands += int64(len(g.Inputs) + len(g.Outputs))
		for _, n := range g.Nodes {
			operands += int64(len(n.Inputs) + len(n.Outputs))
		}
		return nil
	})
	return nodes, operands
}
