package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The operators by which the processes of a job take a step of training together. A node that starts a transfer
// has its buffers as outputs, and the node that waits for it reads them, so a plan keeps them for just that long.
const (
	VoteStart          = "VoteStart"
	VoteWait           = "VoteWait"
	ReduceScatterStart = "ReduceScatterStart"
	ReduceScatterWait  = "ReduceScatterWait"
	SparseReduceStart  = "SparseReduceStart"
	SparseReduceWait   = "SparseReduceWait"
	AllReduceNorm      = "AllReduceNorm"
	AllGatherStart     = "AllGatherStart"
	AllGatherWait      = "AllGatherWait"
)

// Collectives lists those operators. Each of their nodes has a [Collective] as its attribute "collective".
var Collectives = []string{
	VoteStart, VoteWait, ReduceScatterStart, ReduceScatterWait, SparseReduceStart, SparseReduceWait, AllReduceNorm, AllGatherStart, AllGatherWait,
}

// Collective is what one such node does. It runs on the host, on row-major operands.
type Collective struct {
	Outputs []tensor.Dense // without data
	// Overwrites lets output 0 take the memory of input 0.
	Overwrites bool
	Run        func(in, out [][]byte) error
	// Finish, if set, waits for a transfer that Run has left going. A device that lends Run copies of its
	// operands must call it before it takes them back.
	Finish func() error
}

// CollectiveOf returns what a node does, or nil if it is no collective.
func CollectiveOf(n *graph.Node) *Collective {
	return graph.Get[*Collective](n.Attrs, "collective", nil)
}

// ChangesInputs reports whether a node writes to the parameters that it reads.
func ChangesInputs(n *graph.Node) bool { return n.Op == "Update" || n.Op == AllGatherStart }

// UpdatedRange returns which elements of its parameter an Update changes. Its gradient and state cover only those.
func UpdatedRange(n *graph.Node) (first, count int) {
	return n.Attrs.Int("first", 0), n.Attrs.Int("count", n.Inputs[UpdateParameter].Shape.Len())
}

func init() {
	define(Def{In: Arity{0, many}, Out: Arity{1, many}, Internal: true, Random: true, Infer: func(n *graph.Node) {
		for i, out := range CollectiveOf(n).Outputs {
			setOutput(n, i, out.Type, out.Shape)
		}
	}}, Collectives...)
}
