package generate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/tokenizer"
)

// Model is what an engine runs. It must stay open until the engine has closed.
type Model struct {
	// Program is a decoder's step graph, whose attention reads Cache.
	Program *program.Model
	Cache   *op.KVCache
	Config  *arch.DecoderConfig
	Groups  []arch.PageGroup

	Tokenizer *tokenizer.Tokenizer
	EndTokens []int32
	// SpareRow is memory for a copy of one row of logits.
	SpareRow []float32
	// TableBytes is what the tokenizer and SpareRow take of the budget.
	TableBytes int64
}

// A half is the body or the head of the step graph, as a program of its own.
type half struct {
	*plan.Program
	// The body is never tiled. It has dozens of sizes, and searching for the tiles of each would take more of Go's heap
	// than they save of the budget. So its largest matrix must fit.
	untiled bool
}

// stepInputs are the inputs of the step graph. Each of its halves reads some of them, and the others are empty.
type stepInputs struct {
	// The body has an element of these for each row, and gives the hidden states of the wanted rows.
	tokens, positions, sequences, adapters []int32
	wanted                                 []int32
	// The head turns states into logits.
	states       []float32
	headAdapters []int32
}

// An input is the type, the shape and the elements of one of the graph's inputs.
type input struct {
	dtype tensor.DType
	shape []int
	data  []byte
}

// inputs returns the graph's inputs in order.
func (m *Model) inputs(in *stepInputs) ([]input, error) {
	list := make([]input, len(m.Program.Source.Inputs))
	for i, port := range m.Program.Source.Inputs {
		var vector []int32
		switch port.Name {
		case "states":
			list[i] = input{tensor.Float32, []int{len(in.states) / m.Config.Hidden, m.Config.Hidden}, tensor.Raw(in.states)}
			continue
		case "tokens":
			vector = in.tokens
		case "positions":
			vector = in.positions
		case "sequences":
			vector = in.sequences
		case "adapter":
			vector = in.adapters
		case "wanted":
			vector = in.wanted
		case "head_adapter":
			vector = in.headAdapters
		default:
			return nil, fmt.Errorf("%s: the step graph has an unknown input %q", m.Program.Name, port.Name)
		}
		list[i] = input{tensor.Int32, []int{len(vector)}, tensor.Raw(vector)}
	}
	return list, nil
}

// run runs a half of the graph with a plan of at most limit bytes, or for the whole budget if that is 0,
// and lends use its result.
func (m *Model) run(s *run.Scope, h half, in *stepInputs, limit int64, use func([]float32) error) error {
	inputs, err := m.inputs(in)
	if err != nil {
		return err
	}
	if err := m.Program.Enter(); err != nil {
		return err
	}
	defer m.Program.Leave()
	v := &run.Invocation{Name: m.Program.Name, Graph: m.Program.Graph, Program: h.Program, Terms: exec.Terms{Limit: limit, Untiled: h.untiled}, Results: 1}
	v.Inputs = make([]*run.Tensor, len(inputs))
	for i, x := range inputs {
		v.Inputs[i] = s.Borrow("Generate", x.dtype, x.shape, x.data)
	}
	outputs, err := s.Invoke(v)
	if err != nil {
		return run.Seen(err)
	}
	defer outputs[0].Release()
	return outputs[0].Overwrite(func(data []byte) error { return use(tensor.As[float32](data)) })
}

// plan returns the plan that run would prefer in a budget of capacity bytes. If that is 0, the plan has no limit.
func (m *Model) plan(ctx context.Context, h half, in *stepInputs, limit, capacity int64) (*plan.Plan, error) {
	inputs, err := m.inputs(in)
	if err != nil {
		return nil, err
	}
	if err := m.Program.Enter(); err != nil {
		return nil, err
	}
	defer m.Program.Leave()
	values := make([]exec.Value, len(inputs))
	for i, x := range inputs {
		values[i] = exec.Value{Type: x.dtype, Layout: tensor.RowMajor(x.shape), Foreign: true}
	}
	rt, terms := m.Program.Runtime(), exec.Terms{Untiled: h.untiled}
	if capacity > 0 {
		whole := capacity - rt.HeapCharge(h.Program, terms)
		terms.Limit = exec.RoundLimit(min(cmp.Or(limit, whole), whole), whole)
	}
	p, err := rt.Prepare(ctx, h.Program, values, terms)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Program.Name, err)
	}
	return p.Plan, nil
}

// bodyInputs returns zeroed inputs for the body, with a place for that many wanted rows.
func bodyInputs(rows, wanted int) *stepInputs {
	if wanted <= fewWanted {
		wanted = min(rows, fewWanted)
	} else {
		wanted = rows
	}
	all := make([]int32, 4*rows+wanted)
	return &stepInputs{
		tokens: all[:rows], positions: all[rows : 2*rows], sequences: all[2*rows : 3*rows], adapters: all[3*rows : 4*rows], wanted: all[4*rows:],
	}
}

// fewWanted is the most rows that a step usually needs logits for. The last layer skips the rest.
const fewWanted = 16

// stepRows are the sizes that steps come in, since each size needs a plan. An empty row costs as much as any other, so
// the small sizes, which answers need, lie close together. A prompt can be divided to fill the large ones.
var stepRows = []int{1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 96, 128, 192, 256, 384, limitRows}

func roundRowsUp(rows int) int {
	at, _ := slices.BinarySearch(stepRows, rows)
	return stepRows[at]
}

func roundRowsDown(rows int) int {
	at, _ := slices.BinarySearch(stepRows, rows+1)
	return stepRows[at-1]
}
