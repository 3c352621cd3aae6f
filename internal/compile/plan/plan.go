// Package plan turns a graph and its input shapes into steps: what runs, where each
// value lies, and when its memory is released. It allocates no tensor.
package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/place"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Request is everything that a plan depends on, besides the device.
type Request struct {
	// Context cancels planning, and may be nil. The plan neither depends on it nor keeps it.
	Context context.Context //nolint:containedctx // a request lasts for one call of Make
	Program *Program
	Inputs  []Input
	// AnyLayout lets outputs have any layout, and be views of inputs.
	AnyLayout bool
	// Limit is the most bytes that a run should hold besides its inputs, or 0 for no limit. If no plan fits,
	// Make returns the smallest one.
	Limit int64
	// Slack is the bytes of Limit that a plan which streams weights leaves free of resident weights.
	Slack int64
	// Stream keeps no weight resident.
	Stream bool
	// Untiled leaves tiling out of the search for a smaller plan. For a deep graph that is most of the search's time and heap.
	Untiled bool
	// Gradients, if set, asks for the forward half of a differentiable call, and lists the inputs whose
	// gradients are wanted. Only the first Results outputs are differentiable.
	Gradients []int
	Results   int
	// Step, if set, asks for a whole step of training. The inputs that it adds follow the program's.
	Step *autodiff.Step
	// BeforePass, if set, is called before each pass over a graph, when what the last pass discarded is garbage.
	BeforePass func()
	// BeforeShrinking, if set, is called before the search for a smaller plan, which takes several times
	// the heap of one pass. Its error ends planning.
	BeforeShrinking func() error
}

// Input describes one input of a run.
type Input struct {
	Type   tensor.DType
	Layout tensor.Layout
	// Donated means that the run owns its block, and may overwrite or release it.
	Donated bool
	// Value has the elements of the input if the plan depends on them; see [Program.KeyedBy].
	Value *tensor.Dense
}

// Plan is how to run a program once. It is immutable, and concurrent runs share it.
//
// A run has a table of slots, each a piece of memory. The inputs come first.
type Plan struct {
	Steps   []Step
	Outputs []Tensor
	Slots   int
	// Constants and Weights fill their slots before the first step.
	Constants []Constant
	Weights   []Weight
	ArenaSlot int

	// Arena is the size of the block that holds the intermediate values. Live is the most bytes of it that are
	// in use at once.
	Arena, Live int64
	Scratch     int64
	// Need is the most memory that a run holds at once, besides inputs and weights.
	Need        int64
	WeightBytes int64
	Flops       int64
	// Blocks is how many blocks a run allocates. A run that makes calls may allocate more.
	Blocks int
	// Dynamic means that some sizes depend on data, and Need leaves those out.
	Dynamic bool
	// CallWeightBytes is the weights that nodes whose shapes depend on data keep resident. They are not among
	// Weights, because the form in which a kernel reads them is only known with the shapes.
	CallWeightBytes int64
	// RestartableSteps is the number of leading Steps up to and including the last call whose memory has no known
	// bound, or 0 if there is none. These steps neither overwrite nor release a donated input, so a run that
	// runs out of memory in one of them can start again.
	RestartableSteps int
	ReadsFile        bool

	// Backward is set for the forward half of a differentiable call.
	Backward *Backward

	Tradeoffs Tradeoffs
	// Values describes the memory of the intermediate values and the outputs, for reports.
	Values []Value

	maxCallWeightBytes int64 // CallWeightBytes, and the weights in unbounded branches and loops

	nestedOnHost []string
	kernelBytes  int64 // the estimated heap of the kernels that nodes were bound to
}

// Backward is the other half of a differentiable call. Its inputs are as [autodiff.Call] says.
type Backward struct {
	Program       *Program
	Saved, Seeded []int
}

// Total returns the most memory that a run holds at once, besides its inputs.
func (p *Plan) Total() int64 { return sum(p.Need, p.WeightBytes) }

// OnHost returns the operators that a remote device leaves to the CPU, in order of name.
func (p *Plan) OnHost() []string {
	names := slices.Clone(p.nestedOnHost)
	for i := range p.Steps {
		if p.Steps[i].OnHost {
			names = append(names, p.Steps[i].Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Tradeoffs lists the techniques that a plan uses to fit its limit.
type Tradeoffs struct {
	Reordered bool
	// Recomputed is how many more forward operators a training step runs twice than it would with no limit.
	Recomputed int
	// Streamed is the bytes of weights that each run reads from the file.
	Streamed int64
	Tiled    []tile.Chain
	// Slowdown estimates the running time as a multiple of that of the plan with no limit.
	Slowdown float64
}

// Value is memory that is in use over a range of steps. Steps are numbered as in [Plan.Work].
type Value struct {
	place.Buffer
	Name string
	// Own means that it has a separate block outside the arena. Weight means that it is a streamed weight.
	Own, Weight bool
	// Gradient means that it ends up as the gradient of a parameter, and has that parameter's Name.
	Gradient bool
}

// Ref is a range of bytes in a slot.
type Ref struct{ Slot, Offset, Size int }

// Absent is the slot of an operand that has no memory.
const Absent = -1

// Tensor is a value in a slot. Its type is Invalid if it is only known once a call has produced it.
type Tensor struct {
	Ref
	Type   tensor.DType
	Layout tensor.Layout
}

// Constant is a small constant on the Go heap.
type Constant struct {
	Slot int
	Data []byte
}

// WeightKey identifies a weight in the form that a kernel reads.
type WeightKey struct {
	Weight  *weight.Weight
	Packing weight.Packing // nil for row-major
}

// Bytes returns the size of the weight in that form.
func (k WeightKey) Bytes() int {
	if k.Packing != nil {
		return 4 * k.Packing.Len()
	}
	return k.Weight.Bytes()
}

// Weight is a weight that must be resident.
type Weight struct {
	WeightKey
	Slot int
}

// Step is one instruction: a kernel, a call or a release.
type Step struct {
	Name string // the operator that runs, after fusion
	// A plan keeps only this much of its graph, to name a step in a message.
	origin *graph.Origin
	output string
	// operands are the shapes of the first two inputs and of the first output.
	operands [3]tensor.Shape
	then     []op.Func

	// Allocs are the blocks outside the arena that must be allocated before Run.
	Allocs  []Ref
	Run     target.Kernel
	In, Out []Ref
	Flops   int64
	// Commits means that the step changes its inputs or promises other ranks that it will, so that from here on the run must finish.
	Commits bool
	// OnHost means that it runs on the CPU, for a device that has no kernel for it.
	OnHost bool
	// These say how the step came about, for [Plan.String].
	tiled, recomputed bool
	bfloat16          bool
	backward          bool // it is part of the backward pass of a step of training

	Call    *Call
	Release *Release
}

func (s *Step) node() *graph.Node {
	return &graph.Node{Op: s.Name, Origin: s.origin, Outputs: []*graph.Value{{Name: s.output}}}
}

// Label names the step as the model's author wrote it.
func (s *Step) Label() string { return s.node().Label() }

// Explain names the step in an error, unless it is an eager call, which names itself.
func (s *Step) Explain(err error) error { return s.node().Explain(err) }

// Describe returns the step's name, and after colons the functions that were fused into it.
func (s *Step) Describe() string {
	text := s.Name
	for _, f := range s.then {
		text += ":" + f.Name
	}
	return text
}

// Shapes describes the step's main operands.
func (s *Step) Shapes() string {
	if s.operands[1] == nil {
		return fmt.Sprintf("%v -> %v", s.operands[0], s.operands[2])
	}
	return fmt.Sprintf("%v %v -> %v", s.operands[0], s.operands[1], s.operands[2])
}

// Call runs other programs, which are planned once their inputs are known: the branches of an If, the body
// of a Loop, or one node whose shapes depend on data.
type Call struct {
	Kind     CallKind
	Stream   bool // as in the programs' requests
	Programs []*Program
	// Unbounded means that the plan does not know how much memory the call takes.
	Unbounded bool
	Args      []Tensor
	// Results are the slots for the blocks that the call makes.
	Results    []int
	Carried    int // how many values a Loop passes from one iteration to the next
	Iterations int // the number of iterations of a Loop that stacks its results, if known
	// Growth says, for each value that a Loop carries, what the body returns in its place.
	Growth []Growth
}

// Growth says how an iteration changes a loop-carried value.
type Growth int

// The body returns the next value, a sequence of items to append to it, or an item and its position.
const (
	Replaces Growth = iota
	Appends
	Inserts
)

// CallKind says how a call uses its programs.
type CallKind int

// The kinds of call.
const (
	Once CallKind = iota
	If
	Loop
)

// Release gives memory back.
type Release struct {
	// Slots hold blocks whose last reader has run.
	Slots []int
	// Arena and Need are what the remaining steps require.
	Arena, Need int64
}
