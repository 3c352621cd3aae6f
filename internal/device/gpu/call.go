package gpu

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/mem"
)

const maxPendingChecks = 64 // per run

// A runState is the GPU's state for one run.
type runState struct {
	operands [][]byte
	pending  []pendingCheck
	host     target.Call
}

// A pendingCheck belongs to a queued kernel that may fail. Its error flag is read once the kernel has
// run.
type pendingCheck struct {
	errorFlag card.ErrorFlag
	explain   func(value int64) error
}

// Begin implements target.Target.
func (d *GPU) Begin(c *target.Call) {
	if c.Local == nil {
		c.Local = new(runState)
	}
}

// End implements target.Target.
func (d *GPU) End(c *target.Call) { _ = d.Settle(c) } // checks are left pending only by a run that has already failed

// Settle implements device.Device.
func (d *GPU) Settle(c *target.Call) error {
	r := c.Local.(*runState)
	if len(r.pending) == 0 {
		return nil
	}
	err := d.Wait()
	for _, t := range r.pending {
		if value, failed := d.Collect(t.errorFlag); failed && err == nil {
			err = target.Late{Err: t.explain(value)}
		}
	}
	r.pending = r.pending[:0]
	return err
}

// addCheck returns the error flag for a kernel that is about to be queued. If none is available, it
// first settles this run's pending checks, so that it never waits for a flag while holding others.
func (d *GPU) addCheck(c *target.Call, explain func(int64) error) (v card.ErrorFlag, err error) {
	r, acquired := c.Local.(*runState), false
	if len(r.pending) < maxPendingChecks {
		v, acquired = d.ErrorFlag(false)
	}
	if !acquired {
		err = d.Settle(c)
		if err != nil {
			return v, err
		}
		v, _ = d.ErrorFlag(true)
	}
	r.pending = append(r.pending, pendingCheck{v, explain})
	return v, nil
}

// onHost wraps a CPU kernel so that it runs on host copies of its operands. Set inPlace if the kernel
// may change its inputs or leave parts of its outputs unwritten.
func (d *GPU) onHost(kernel target.Kernel, scratch int, inPlace bool) target.Kernel {
	return func(c *target.Call) error {
		if err := d.Settle(c); err != nil { // the CPU must not be given what a failed kernel left
			return err
		}
		onDevice, size := slices.Concat(c.In, c.Out), 0
		padded := func(n int) int { return (n + mem.Alignment - 1) &^ (mem.Alignment - 1) }
		for _, data := range onDevice {
			size += padded(len(data))
		}
		return d.stage(size+scratch, func(staging []byte) (err error) {
			onHost := make([][]byte, len(onDevice))
			for i, data := range onDevice {
				if data != nil {
					onHost[i], staging = staging[:len(data):len(data)], staging[padded(len(data)):]
				}
				if i < len(c.In) || inPlace {
					err = cmp.Or(err, d.Read(onHost[i], data))
				}
			}
			call := &c.Local.(*runState).host
			*call = target.Call{In: onHost[:len(c.In)], Out: onHost[len(c.In):], Scratch: staging, Local: call.Local}
			d.cpu.Begin(call)
			defer d.cpu.End(call)
			if err == nil {
				err = kernel(call)
			}
			for i, data := range onDevice {
				if err == nil && (i >= len(c.In) || inPlace && d.Owns(data)) {
					err = d.Write(data, onHost[i])
				}
			}
			return err
		})
	}
}
