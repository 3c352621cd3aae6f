package exec

import (
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// call runs a step's programs, and puts their results in the frame.
func (j *Job) call(f *frame, c *plan.Call) (err error) {
	args := make([]Value, len(c.Args))
	for i := range args {
		args[i] = f.value(&c.Args[i])
	}
	var results []Value
	switch c.Kind {
	case plan.If:
		results, err = j.branch(c, args)
	case plan.Loop:
		results, err = j.loop(c, args)
	default:
		results, err = j.invoke(c, c.Programs[0], args)
	}
	if err != nil {
		return err
	}
	for i, at := range c.Results {
		v := &results[i]
		f.slots[at] = slot{data: v.Data, block: v.Block, result: v}
		v.Block = nil
	}
	j.discard(results) // those that the node does not name
	return nil
}

func (j *Job) discard(values []Value) {
	for i := range values {
		if b := values[i].Block; b != nil {
			j.truncate(&slot{data: b.Bytes(), block: b}, 0, false)
			values[i].Block = nil
		}
	}
}

// readScalar reads a condition or a count.
func readScalar[T any](e *Executor, v Value, read func(*tensor.Dense) (T, error)) (answer T, err error) {
	err = e.Device.View(v.Data, func(data []byte) (err error) {
		answer, err = read(&tensor.Dense{Type: v.Type, Shape: v.Layout.Shape, Data: data})
		return err
	})
	return answer, err
}

func valueOf(d *tensor.Dense) Value {
	return Value{Type: d.Type, Layout: tensor.RowMajor(d.Shape), Data: d.Data}
}

func (j *Job) branch(c *plan.Call, args []Value) ([]Value, error) {
	yes, err := readScalar(j.Executor, args[0], op.Truth)
	if err != nil {
		return nil, err
	}
	if yes {
		return j.invoke(c, c.Programs[0], args[1:])
	}
	return j.invoke(c, c.Programs[1], args[1:])
}

// loop keeps only the latest iteration's results, and what it stacks.
func (j *Job) loop(c *plan.Call, args []Value) (_ []Value, err error) {
	limit, going := math.MaxInt, true
	if args[0].Type != tensor.Invalid {
		limit, err = readScalar(j.Executor, args[0], op.Iterations)
	}
	if err == nil && args[1].Type != tensor.Invalid {
		going, err = readScalar(j.Executor, args[1], op.Truth)
	}
	results := make([]Value, max(len(c.Results), c.Carried))
	defer func() {
		if err != nil {
			j.discard(results)
		}
	}()
	counter, iteration, capacities := tensor.Scalar[int64](0), 0, make([]box.Capacity, c.Carried)
	args[0], args[1] = valueOf(counter), valueOf(tensor.Scalar(true))
	for ; err == nil && going && iteration < limit; iteration++ {
		tensor.As[int64](counter.Data)[0] = int64(iteration)
		going, err = j.iterate(c, args, results, capacities, iteration)
	}
	for i, growth := range c.Growth {
		if err == nil && iteration > 0 && growth != plan.Replaces {
			err = j.trim(&results[i])
		}
	}
	if err == nil && iteration == 0 {
		err = j.noIterations(c, args, results)
	}
	return results, err
}

func (j *Job) iterate(c *plan.Call, args, results []Value, capacities []box.Capacity, iteration int) (going bool, err error) {
	if err := j.interrupted(); err != nil {
		return false, err
	}
	out, err := j.invoke(c, c.Programs[0], args)
	if err != nil {
		return false, err
	}
	defer j.discard(out)
	for i, growth := range c.Growth {
		if growth == plan.Replaces {
			results[i], out[1+i] = out[1+i], results[i]
		} else if err := j.grow(&results[i], &capacities[i], args[op.LoopCarried+i], out[1+i], growth); err != nil {
			return false, err
		}
		args[op.LoopCarried+i] = results[i]
		args[op.LoopCarried+i].Block = nil
	}
	for i := c.Carried; i < len(results); i++ {
		if err := j.stack(&results[i], out[1+i], iteration, c.Iterations); err != nil {
			return false, err
		}
	}
	return readScalar(j.Executor, out[0], op.Truth)
}

// stack appends one iteration's value. Unless the number of iterations is known, the block doubles as it fills.
func (j *Job) stack(all *Value, next Value, iteration, iterations int) error {
	shape := slices.Concat(tensor.Shape{iteration + 1}, next.Layout.Shape)
	if iteration > 0 && (next.Type != all.Type || !shape[1:].Equal(all.Layout.Shape[1:])) {
		return fmt.Errorf("it cannot stack %v%v on %v%v", next.Type, shape[1:], all.Type, all.Layout.Shape[1:])
	}
	if err := shape.Check(); err != nil {
		return err
	}
	if len(all.Data)+len(next.Data) > cap(all.Data) {
		b, err := j.alloc(int64(max(iterations, 2*iteration, 1))*int64(len(next.Data)), mem.Activations)
		if err != nil {
			return err
		}
		err = j.Device.CopyBytes(b.Bytes(), all.Data)
		j.discard([]Value{*all})
		all.Data, all.Block = b.Bytes()[:len(all.Data)], b
		if err != nil {
			return err
		}
	}
	end := len(all.Data)
	all.Type, all.Layout, all.Data = next.Type, tensor.RowMajor(shape), all.Data[:end+len(next.Data)]
	return j.Device.CopyBytes(all.Data[end:], next.Data)
}

// noIterations returns copies of what the loop was given, and empty stacks.
func (j *Job) noIterations(c *plan.Call, args, results []Value) error {
	for i := range c.Carried {
		copied, err := j.invoke(c, plan.Identity, args[op.LoopCarried+i:][:1])
		if err != nil {
			return err
		}
		results[i] = copied[0]
	}
	body, err := j.prepare(j.Context, c.Programs[0], args, Terms{Stream: c.Stream, unboundedCall: c.Unbounded}, nil)
	for i := c.Carried; i < len(results); i++ {
		t, shape := tensor.Float32, tensor.Shape{0}
		if err == nil && body.Outputs[1+i].Type != tensor.Invalid { // a body that never runs may be at fault
			t, shape = body.Outputs[1+i].Type, append(shape, body.Outputs[1+i].Layout.Shape...)
		}
		results[i] = Value{Type: t, Layout: tensor.RowMajor(shape)}
	}
	return nil
}
