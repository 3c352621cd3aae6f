package program

import (
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/collective"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
)

// This file is what a descent does besides when several ranks take it together.

// A trainerKey is the identity of a descent's first parameter.
type trainerKey struct{ parameter any }

func (d *Descent) trainer(rt *run.Runtime) *collective.Trainer {
	return rt.Shared(trainerKey{d.Parameters[0].Identity()}, func() any { return collective.NewTrainer(d.Group, rt.ReleasesLate()) }).(*collective.Trainer)
}

// stateShape returns the shape of a parameter's momentum or mean square.
func (d *Descent) stateShape(parameter *run.Tensor) []int {
	if d.Group.Size() == 1 {
		return parameter.Shape()
	}
	first, end := d.Group.Shard(parameter.Shape(), d.Group.Rank())
	return []int{end - first}
}

// together is like invoke, but whatever goes wrong before the update makes the step fail on all ranks.
func (d *Descent) together(s *run.Scope, p *Program, inputs []*run.Tensor, mode stepMode) (results []*run.Tensor, v *run.Invocation, err error) {
	var moved []*run.Tensor
	for _, x := range inputs {
		if x.Moved() {
			moved = append(moved, x)
		}
	}
	run.Unmove(moved...) // since the step may be taken twice
	if !(d.Weight >= 0) || math.IsInf(d.Weight, 0) {
		err = fmt.Errorf("the weight of a rank's part of a batch must be a number from 0 up, not %v", d.Weight)
	} else {
		standIns := fillEmpty(s, inputs, d.Weight == 0 && mode&fromGradients == 0)
		results, v, err = d.invoke(s, p, standIns, mode)
		release(slices.DeleteFunc(standIns, func(x *run.Tensor) bool { return slices.Contains(inputs, x) }))
	}
	if err == nil {
		release(moved)
	} else if mode&planOnly == 0 {
		err = collective.Refuse(d.Group, err)
	}
	return results, v, err
}

// fillEmpty replaces each input that has no rows by one row of zeros, if it is asked to. Few models accept
// an empty batch, and a rank without examples must still update its shards. What it computes is ignored.
func fillEmpty(s *run.Scope, inputs []*run.Tensor, asked bool) []*run.Tensor {
	inputs = slices.Clone(inputs)
	for i, x := range inputs {
		if shape := x.Shape(); asked && len(shape) > 0 && shape[0] == 0 {
			inputs[i] = s.Make(x.DType(), append([]int{1}, shape[1:]...), func(data []byte) error {
				clear(data)
				return nil
			})
		}
	}
	return inputs
}

// runTogether runs the invocation that next returns, and another if the ranks' plans did not fit together.
func (d *Descent) runTogether(s *run.Scope, next func() *run.Invocation) (results []*run.Tensor, v *run.Invocation, err error) {
	t := d.trainer(s.Runtime())
	for {
		v = next()
		v.Terms.Step.Ranks = t.Terms()
		if v.PlanOnly {
			results, err = s.Invoke(v)
			return results, v, run.Seen(err)
		}
		if !t.Checked {
			if err := d.compareParameters(); err != nil {
				return nil, nil, err
			}
			t.Checked = true
		}
		t.Begin(d.Weight, d.digest(v))
		results, err = s.Invoke(v)
		err = t.End(run.Seen(err))
		if !errors.Is(err, collective.ErrReplan) {
			break
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if err := shareResults(t, v, results); err != nil {
		release(results)
		return nil, nil, d.Group.Break(err)
	}
	return results, v, nil
}

// shareResults averages the running statistics, and replaces this rank's loss by that of the whole batch.
func shareResults(t *collective.Trainer, v *run.Invocation, results []*run.Tensor) error {
	for _, i := range v.Assigned {
		x := v.Inputs[i]
		if err := x.OverwriteNow(func(data []byte) error { return t.Average(x.DType(), data) }); err != nil {
			return err
		}
	}
	if len(results) == 0 {
		return nil
	}
	return results[0].OverwriteNow(func(data []byte) error {
		tensor.As[float32](data)[0] = t.Loss()
		return nil
	})
}

// compareParameters fails on all ranks unless they start from the same parameters.
func (d *Descent) compareParameters() error {
	checksum, count := crc32.New(crc32.MakeTable(crc32.Castagnoli)), 0
	for _, p := range d.Parameters {
		if err := p.WriteBytes(checksum); err != nil {
			return err
		}
		count += tensor.Shape(p.Shape()).Len()
	}
	return d.Group.Match(map[string]string{"parameters": fmt.Sprintf("%d numbers with the checksum %08x", count, checksum.Sum32())})
}

// digest covers what must be the same on all ranks in every step.
func (d *Descent) digest(v *run.Invocation) uint64 {
	h := fnv.New64a()
	fmt.Fprint(h, d.numbers(), v.Terms.Step.Method)
	for _, p := range d.Parameters {
		fmt.Fprint(h, p.Shape())
	}
	for _, i := range v.Assigned {
		fmt.Fprint(h, v.Inputs[i])
	}
	return h.Sum64()
}
