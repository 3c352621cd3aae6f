// Package target is what the compiler asks of a device: a kernel for each node, and the layouts
// and scratch memory that the kernel needs. The devices under internal/device implement it.
package target

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Target chooses the kernels that run a graph.
type Target interface {
	// Bind chooses how to run b.Node, whose shapes are known, and fills in the rest of b.
	Bind(b *Binding) error
	// Copy returns a kernel that copies its input to its output, from one layout to another.
	Copy(t tensor.DType, from, to tensor.Layout) Kernel
	// Load returns a kernel that reads a weight into its output, packed unless packing is nil,
	// and the bytes of scratch that the kernel needs.
	Load(w *weight.Weight, packing weight.Packing) (Kernel, int)
	// Begin and End bracket the kernels of one run.
	Begin(*Call)
	End(*Call)
	// Host returns the target that computes on Go's own slices, which is where constants are folded.
	Host() Target
	// Traits returns the properties of the kernels that a plan must allow for.
	Traits() Traits
}

// Traits are properties of a target's kernels that change how a graph is planned.
type Traits struct {
	// OverlapsLoads means that a streamed weight is copied in while the layer before it runs,
	// so its memory must be free one layer early.
	OverlapsLoads bool
	// SumOrderFollowsShape means that a kernel picks its order of summation from the shapes
	// of its operands. Tiling would then change the bits of a result, so it is not used.
	SumOrderFollowsShape bool
	// SharesKernels means that one kernel serves all nodes with the same operator, attributes, types, layouts
	// and small constants. It keeps no state, does not name its node, and depends on which weight an input is
	// only if it marks that input Unread or sets ReadsFile.
	SharesKernels bool
	// EvaluatesMasks means that the attention kernels accept an op.MaskFormula in place of a mask.
	EvaluatesMasks bool
	// BFloat16 means that products and convolutions may be given the attribute op.BFloat16.
	BFloat16 bool
}

// Kernel computes one bound node. It is shared by concurrent runs.
type Kernel func(*Call) error

// Call is the memory of one kernel call. Each operand starts at its first element.
type Call struct {
	In, Out [][]byte
	Scratch []byte
	// Local is for the device's private state, which it keeps for as long as the Call is reused.
	Local any
}

// Operand says how a kernel reads an input.
type Operand struct {
	// Layout is the layout of the input. A kernel that needs a dense layout instead replaces it, and is given
	// a copy.
	Layout tensor.Layout
	// Packing, for a constant, is the form to keep it in.
	Packing weight.Packing
	// Unread means that the kernel needs no memory for it.
	Unread bool
	// Overwrite lets output 0 reuse this input's memory, if both have the same layout and nothing reads the
	// input later.
	Overwrite bool
	// Placed is set by the planner where a part of a Concat is already in the output.
	Placed bool
}

// Binding is a node, and how it will run.
type Binding struct {
	Node *graph.Node
	In   []Operand
	// Out starts out row-major. A kernel may choose other dense layouts.
	Out []tensor.Layout
	// Place, if set, may be called once by a kernel that can write output 0 with any
	// strides that keep this order of axes. It returns the layout to write.
	Place func(order []int) tensor.Layout

	// View is set in place of Run if the output is a view of input 0 that starts Offset elements into it.
	View   bool
	Offset int
	// Method records the order of summation, for a kernel that chooses one from layouts or sizes. If it is set
	// before Bind, the node is a tile or a copy of an earlier node, and must sum in the same order.
	Method any
	// SaveScratch asks for little scratch memory, even at some cost in time. It must not change the result.
	SaveScratch bool
	Run         Kernel
	// Scratch is the bytes of working memory that Run needs.
	Scratch int
	// Flops is the arithmetic of the operator's plain definition, where it matters.
	Flops int64
	// ReadsFile means that Run reads a weight from the model's file.
	ReadsFile bool
	// OnHost means that the device has no kernel for it, so that Run uses the CPU, on copies of the operands.
	// That device sets it before it asks the CPU to bind the node.
	OnHost bool
}

// Late is an error that an asynchronous kernel reports after it has returned. It names the operator
// itself, since the step that receives it is a later one.
type Late struct{ Err error }

func (l Late) Error() string { return l.Err.Error() }

func (l Late) Unwrap() error { return l.Err }

// ElementOrder returns the order of axes in memory for an element-wise result. It follows an input of the
// same shape that is not row-major, since a kernel chose that order, and is otherwise row-major.
func (b *Binding) ElementOrder(inputs int) []int {
	shape := b.Out[0].Shape
	for _, in := range b.In[:inputs] {
		if in.Layout.Shape.Equal(shape) && !in.Layout.IsRowMajor() {
			return in.Layout.Order()
		}
	}
	return tensor.Axes(len(shape))
}
