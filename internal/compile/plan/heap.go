package plan

import "github.com/ebb/ebb/internal/ir/graph"

// Estimates of the Go heap that the parts of a plan keep, and that planning takes.
const (
	planHeapBytes    = 512
	stepHeapBytes    = 320
	kernelHeapBytes  = 512 // the closures and layouts of a bound kernel
	operandHeapBytes = 64
	valueHeapBytes   = 64
	programHeapBytes = 128

	planningBytesPerNode    = 2048
	planningBytesPerOperand = 256
)

// Bytes estimates the Go heap that the plan keeps, besides the graph of its program.
func (p *Plan) Bytes() int64 {
	total := int64(planHeapBytes + stepHeapBytes*cap(p.Steps) + valueHeapBytes*cap(p.Values) + operandHeapBytes*(2*len(p.Outputs)+len(p.Weights)))
	for _, c := range p.Constants {
		total += int64(operandHeapBytes + len(c.Data))
	}
	for i := range p.Steps {
		s := &p.Steps[i]
		if s.Run != nil {
			total += int64(kernelHeapBytes + operandHeapBytes*(len(s.In)+len(s.Out)))
		}
		if c := s.Call; c != nil {
			total += int64(programHeapBytes + 2*operandHeapBytes*len(c.Args))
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
// It leaves out garbage, and cannot foresee how many tiles a small limit will take.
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
