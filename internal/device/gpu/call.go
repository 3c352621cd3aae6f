package gpu

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/mem"
)

const mostVerdicts = 64 // that one run has open

// A caller is the GPU's part of a run.
type caller struct {
	operands [][]byte
	open     []trial
	host     target.Call
}

// A trial is a queued kernel that may fail.
type trial struct {
	verdict card.Verdict
	explain func(value int64) error
}

// Begin implements target.Target.
func (d *GPU) Begin(c *target.Call) {
	if c.Local == nil {
		c.Local = new(caller)
	}
}

// End implements target.Target.
func (d *GPU) End(c *target.Call) { _ = d.Settle(c) } // any trial is left of a run that has failed already

// Settle implements device.Device.
func (d *GPU) Settle(c *target.Call) error {
	r := c.Local.(*caller)
	if len(r.open) == 0 {
		return nil
	}
	err := d.Wait()
	for _, t := range r.open {
		if value, failed := d.Collect(t.verdict); failed && err == nil {
			err = target.Late{Err: t.explain(value)}
		}
	}
	r.open = r.open[:0]
	return err
}

// try returns the verdict for a kernel that is about to be queued.
func (d *GPU) try(c *target.Call, explain func(int64) error) (v card.Verdict, err error) {
	r, lent := c.Local.(*caller), false
	if len(r.open) < mostVerdicts {
		v, lent = d.Verdict(false)
	}
	if !lent {
		if err = d.Settle(c); err != nil {
			return v, err
		}
		v, _ = d.Verdict(true)
	}
	r.open = append(r.open, trial{v, explain})
	return v, nil
}

// onHost runs a kernel of the CPU on copies of its operands. With inPlace it may change its
// inputs, or leave parts of its outputs alone.
func (d *GPU) onHost(kernel target.Kernel, scratch int, inPlace bool) target.Kernel {
	return func(c *target.Call) error {
		if err := d.Settle(c); err != nil { // the CPU must not be given what a failed kernel left
			return err
		}
		there, size := slices.Concat(c.In, c.Out), 0
		padded := func(n int) int { return (n + mem.Alignment - 1) &^ (mem.Alignment - 1) }
		for _, data := range there {
			size += padded(len(data))
		}
		return d.stage(size+scratch, func(room []byte) (err error) {
			here := make([][]byte, len(there))
			for i, data := range there {
				if data != nil {
					here[i], room = room[:len(data):len(data)], room[padded(len(data)):]
				}
				if i < len(c.In) || inPlace {
					err = cmp.Or(err, d.Read(here[i], data))
				}
			}
			call := &c.Local.(*caller).host
			*call = target.Call{In: here[:len(c.In)], Out: here[len(c.In):], Scratch: room, Local: call.Local}
			d.cpu.Begin(call)
			defer d.cpu.End(call)
			if err == nil {
				err = kernel(call)
			}
			for i, data := range there {
				if err == nil && (i >= len(c.In) || inPlace && d.Owns(data)) {
					err = d.Write(data, here[i])
				}
			}
			return err
		})
	}
}
