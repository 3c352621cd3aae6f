package exec

import (
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// call runs a step's programs, and puts their results in the frame.
func (r *run) call(f *frame, c *plan.Call) (err error) {
	args := make([]Value, len(c.Args))
	for i := range args {
		args[i] = f.value(&c.Args[i])
	}
	var results []Value
	switch c.Kind {
	case plan.If:
		results, err = r.branch(c, args)
	case plan.Loop:
		results, err = r.loop(c, args)
	default:
		results, err = r.invoke(c, c.Programs[0], args)
	}
	if err != nil {
		return err
	}
	for i, at := range c.Results {
		v := &results[i]
		f.slots[at] = slot{data: v.Data, block: v.Block, made: v}
		v.Block = nil
	}
	r.discard(results) // those that the node does not name
	return nil
}

func (r *run) invoke(c *plan.Call, program *plan.Program, args []Value) ([]Value, error) {
	p, err := r.Prepare(program, args, Terms{Stream: c.Stream})
	if err != nil {
		return nil, err
	}
	missing := r.weights.pin(p.weights)
	defer r.unpin(p.weights)
	if missing > 0 {
		if err := r.house(p.weights); err != nil {
			return nil, err
		}
	}
	results := make([]Value, len(p.Outputs))
	return results, r.execute(p, args, results, false)
}

func (r *run) discard(values []Value) {
	for i := range values {
		r.cut(&slot{data: values[i].Data, block: values[i].Block}, 0, false)
		values[i].Block = nil
	}
}

// decide reads a condition or a count.
func decide[T any](e *Executor, v Value, read func(*tensor.Dense) (T, error)) (answer T, err error) {
	err = e.Device.View(v.Data, func(data []byte) (err error) {
		answer, err = read(&tensor.Dense{Type: v.Type, Shape: v.Layout.Shape, Data: data})
		return err
	})
	return answer, err
}

func valueOf(d *tensor.Dense) Value {
	return Value{Type: d.Type, Layout: tensor.RowMajor(d.Shape), Data: d.Data}
}

func (r *run) branch(c *plan.Call, args []Value) ([]Value, error) {
	yes, err := decide(r.Executor, args[0], op.Truth)
	if err != nil {
		return nil, err
	}
	if yes {
		return r.invoke(c, c.Programs[0], args[1:])
	}
	return r.invoke(c, c.Programs[1], args[1:])
}

// loop keeps only the latest trip's results, and what it stacks.
func (r *run) loop(c *plan.Call, args []Value) (_ []Value, err error) {
	limit, going := math.MaxInt, true
	if args[0].Type != tensor.Invalid {
		limit, err = decide(r.Executor, args[0], op.Iterations)
	}
	if err == nil && args[1].Type != tensor.Invalid {
		going, err = decide(r.Executor, args[1], op.Truth)
	}
	results := make([]Value, max(len(c.Results), c.Carried))
	defer func() {
		if err != nil {
			r.discard(results)
		}
	}()
	counter, trip := tensor.Scalar[int64](0), 0
	args[0], args[1] = valueOf(counter), valueOf(tensor.Scalar(true))
	for ; err == nil && going && trip < limit; trip++ {
		tensor.As[int64](counter.Data)[0] = int64(trip)
		going, err = r.trip(c, args, results, trip)
	}
	if err == nil && trip == 0 {
		err = r.noTrips(c, args, results)
	}
	return results, err
}

func (r *run) trip(c *plan.Call, args, results []Value, trip int) (going bool, err error) {
	if err := r.interrupted(r.Context); err != nil {
		return false, err
	}
	out, err := r.invoke(c, c.Programs[0], args)
	if err != nil {
		return false, err
	}
	defer r.discard(out)
	for i := range c.Carried {
		results[i], out[1+i] = out[1+i], results[i]
		args[op.LoopCarried+i] = results[i]
		args[op.LoopCarried+i].Block = nil
	}
	for i := c.Carried; i < len(results); i++ {
		if err := r.stack(&results[i], out[1+i], trip, c.Iterations); err != nil {
			return false, err
		}
	}
	return decide(r.Executor, out[0], op.Truth)
}

// stack appends one trip's value. Unless the number of trips is known, the room doubles as it fills.
func (r *run) stack(all *Value, next Value, trip, trips int) error {
	shape := slices.Concat(tensor.Shape{trip + 1}, next.Layout.Shape)
	if trip > 0 && (next.Type != all.Type || !shape[1:].Equal(all.Layout.Shape[1:])) {
		return fmt.Errorf("it cannot stack %v%v on %v%v", next.Type, shape[1:], all.Type, all.Layout.Shape[1:])
	}
	if err := shape.Check(); err != nil {
		return err
	}
	if len(all.Data)+len(next.Data) > cap(all.Data) {
		b, err := r.alloc(int64(max(trips, 2*trip, 1))*int64(len(next.Data)), mem.Activations)
		if err != nil {
			return err
		}
		err = r.Device.CopyBytes(b.Bytes(), all.Data)
		r.discard([]Value{*all})
		if all.Data, all.Block = b.Bytes()[:len(all.Data)], b; err != nil {
			return err
		}
	}
	end := len(all.Data)
	all.Type, all.Layout, all.Data = next.Type, tensor.RowMajor(shape), all.Data[:end+len(next.Data)]
	return r.Device.CopyBytes(all.Data[end:], next.Data)
}

// noTrips returns copies of what the loop was given, and empty stacks.
func (r *run) noTrips(c *plan.Call, args, results []Value) error {
	for i := range c.Carried {
		copied, err := r.invoke(c, plan.Identity, args[op.LoopCarried+i:][:1])
		if err != nil {
			return err
		}
		results[i] = copied[0]
	}
	body, err := r.Prepare(c.Programs[0], args, Terms{Stream: c.Stream})
	for i := c.Carried; i < len(results); i++ {
		t, shape := tensor.Float32, tensor.Shape{0}
		if err == nil && body.Outputs[1+i].Type != tensor.Invalid { // a body that never runs may be at fault
			t, shape = body.Outputs[1+i].Type, append(shape, body.Outputs[1+i].Layout.Shape...)
		}
		results[i] = Value{Type: t, Layout: tensor.RowMajor(shape)}
	}
	return nil
}
