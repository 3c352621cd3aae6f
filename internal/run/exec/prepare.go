package exec

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Terms are what a plan depends on besides its program and inputs, as in a plan's request.
type Terms struct {
	Limit             int64
	Stream, AnyLayout bool
	Untiled           bool
	Gradients         []int
	Results           int
	Step              *autodiff.Step

	unboundedCall bool // it only says which cache keeps the plan
}

func appendFlags(key []byte, flags ...bool) []byte {
	bits := byte(0)
	for _, flag := range flags {
		bits <<= 1
		if flag {
			bits++
		}
	}
	return append(key, bits)
}

func (t *Terms) appendKey(key []byte) []byte {
	key = binary.AppendUvarint(appendFlags(key, t.Stream, t.AnyLayout, t.Untiled, t.Step != nil), uint64(t.Limit))
	key = binary.AppendUvarint(appendList(key, t.Gradients), uint64(t.Results))
	if s := t.Step; s != nil {
		key = appendFlags(appendList(key, s.Parameters), s.Given, s.ClipNorm, s.Method.Momentum, s.Method.Nesterov, s.Method.MeanSquare, s.Method.Late)
		if r := s.Ranks; r.Trainer != nil {
			key = appendFlags(binary.AppendUvarint(binary.AppendUvarint(key, r.Trainer.ID), uint64(r.SparseRows)), r.Plain, r.LateRelease)
		} else {
			key = append(key, 0)
		}
	}
	return key
}

// Prepare returns the plan of a program for some inputs. Of their data it reads only what
// decides shapes, and does without if that is nil.
func (e *Executor) Prepare(ctx context.Context, program *plan.Program, inputs []Value, terms Terms) (*Prepared, error) {
	return e.prepare(ctx, program, inputs, terms, nil)
}

// prepare is Prepare. If the plan is a job's own, the job pays for making it. That also counts as running
// work: the job holds its inputs and is about to ask for memory, so others had better wait to see how much.
func (e *Executor) prepare(ctx context.Context, program *plan.Program, inputs []Value, terms Terms, payer *Job) (*Prepared, error) {
	var buffer [256]byte
	key := appendInputs(terms.appendKey(binary.AppendUvarint(buffer[:0], program.ID)), inputs)
	keyed := func(i int) bool {
		v := &inputs[i]
		return program.KeyedBy(i, v.Type, v.Layout.Shape) && (v.Data != nil || v.Layout.Shape.Len() == 0)
	}
	var elements [][]byte // of the inputs that are part of the key, in turn
	for i, v := range inputs {
		if !keyed(i) {
			continue
		}
		var err error
		if v.Data, err = e.Device.Peek(v.Data); err != nil {
			return nil, err
		}
		elements = append(elements, v.appendElements(nil))
		key = append(binary.AppendUvarint(key, uint64(i)), elements[len(elements)-1]...)
	}
	cache := &e.Plans
	if terms.unboundedCall {
		cache = &e.callPlans
	}
	if payer != nil && e.planningCharge(program, &terms) > 0 && !e.Plans.has(key) {
		if err := payer.payForPlanning(0); err != nil {
			return nil, err
		}
	}
	return cache.get(ctx, key, program.Root, func() (*Prepared, error) {
		if payer != nil {
			e.Admission.Working(+1)
			defer e.Admission.Working(-1)
		}
		r := request(program, inputs)
		r.Limit, r.Stream, r.AnyLayout, r.Gradients, r.Results, r.Step = terms.Limit, terms.Stream, terms.AnyLayout, terms.Gradients, terms.Results, terms.Step
		r.Untiled = terms.Untiled
		for i, v := range inputs {
			if keyed(i) {
				r.Inputs[i].Value = tensor.NewDense(v.Type, r.Inputs[i].Layout.Shape)
				copy(r.Inputs[i].Value.Data, elements[0])
				elements = elements[1:]
			}
		}
		return e.makePlan(ctx, r, program.Root, payer)
	})
}

// Op is an operator on eager tensors.
type Op struct {
	Name  string
	Attrs graph.Attrs // of int, float32, []int or string
	// Lists are constant inputs, which follow the tensors.
	Lists [][]int
	// Extra is how many outputs it has beyond the first. Gap, if set, is an input that is left out.
	Extra, Gap int
}

// PrepareOp returns the plan of one operator, which reads no data. Its result may have any
// layout. With gradients, it is the forward half of a differentiable call.
func (e *Executor) PrepareOp(ctx context.Context, o *Op, inputs []Value, gradients []int) (*Prepared, error) {
	var buffer [256]byte
	key := append(append(append(buffer[:0], 0), o.Name...), 0, byte(len(o.Attrs)), byte(len(o.Lists)), byte(o.Extra), byte(o.Gap))
	for _, a := range o.Attrs {
		key = append(append(key, a.Name...), 0)
		switch v := a.Value.(type) {
		case int:
			key = binary.AppendVarint(key, int64(v))
		case float32:
			key = binary.AppendUvarint(key, uint64(math.Float32bits(v)))
		case []int:
			key = appendList(key, v)
		case string:
			key = append(append(key, v...), 0)
		}
	}
	for _, list := range o.Lists {
		key = appendList(key, list)
	}
	return e.Plans.get(ctx, appendInputs(appendList(key, gradients), inputs), nil, func() (*Prepared, error) {
		r := request(plan.NewProgram(o.Graph(len(inputs))), inputs)
		r.AnyLayout, r.Gradients, r.Results = true, gradients, 1+o.Extra
		return e.makePlan(ctx, r, nil, nil)
	})
}

// Graph returns the operator as a swept graph with that many inputs.
func (o *Op) Graph(inputs int) *graph.Graph {
	g, attrs := &graph.Graph{}, slices.Clone(o.Attrs)
	for range inputs {
		g.Input("")
	}
	operands := slices.Clone(g.Inputs)
	for _, list := range o.Lists {
		operands = append(operands, op.Ints(list...))
	}
	for i, a := range attrs {
		if list, ok := a.Value.([]int); ok {
			attrs[i].Value = slices.Clone(list) // it may be the caller's
		}
	}
	if o.Gap > 0 {
		operands = slices.Insert(operands, o.Gap, nil)
	}
	n := g.Add(o.Name, attrs, operands...).Producer
	for range o.Extra {
		n.Produce(append(n.Outputs, new(graph.Value))...)
	}
	g.Outputs = slices.Clone(n.Outputs)
	g.Sweep()
	return g
}

func request(program *plan.Program, inputs []Value) plan.Request {
	r := plan.Request{Program: program, Inputs: make([]plan.Input, len(inputs))}
	for i, v := range inputs {
		l := tensor.Layout{Shape: append(tensor.Shape{}, v.Layout.Shape...), Strides: slices.Clone(v.Layout.Strides)}
		r.Inputs[i] = plan.Input{Type: v.Type, Layout: l, Donated: v.Donated}
	}
	return r
}

func appendList(key []byte, list []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(list)))
	for _, x := range list {
		key = binary.AppendUvarint(key, uint64(x))
	}
	return key
}

func appendInputs(key []byte, inputs []Value) []byte {
	key = binary.AppendUvarint(key, uint64(len(inputs)))
	for i := range inputs {
		v := &inputs[i]
		key = appendList(appendList(appendFlags(append(key, byte(v.Type)), v.Donated), v.Layout.Shape), v.Layout.Strides)
	}
	return key
}

// appendElements appends a small value's bytes in row-major order.
func (v *Value) appendElements(dst []byte) []byte {
	size := v.Type.Size()
	for i := range v.Layout.Shape.Len() {
		dst = append(dst, v.Data[v.Layout.Offset(i)*size:][:size]...)
	}
	return dst
}
