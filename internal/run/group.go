package run

import (
	"context"
	"fmt"
	"runtime"

	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// This file is what a runtime needs to be one rank of a group.

// mpiOverhead allows for what an MPI library holds in each process: its code, buffers and shared memory.
const mpiOverhead = 32 << 20

// defaultThreads returns a rank's share of the cores.
func defaultThreads(g *ranks.Group) int {
	return max(runtime.GOMAXPROCS(0)/g.Machine().SharingCores, 1)
}

// defaultBudget returns a rank's share of a device's free memory.
func defaultBudget(d device.Device, g *ranks.Group) int64 {
	free, sharing := d.Free(), int64(g.Machine().SharingMemory)
	if g.Size() == 1 || !d.SharesHostMemory() {
		return free / sharing
	}
	// What is free leaves out the overhead of one process, and each rank has its own.
	return max((free+host.Overhead)/sharing-host.Overhead-mpiOverhead, free/sharing/2)
}

// randomKey returns the key for a count of draws. Each rank has different ones, or dropout would drop the same
// elements in every part of a batch. The count is the same on all ranks, so one checkpoint serves them all.
func (rt *Runtime) randomKey(count uint64) uint64 {
	return count + uint64(rt.Config.Group.Rank())*0xd1b54a32d192ed03
}

// ReleasesLate reports whether releases have lost their priority.
func (rt *Runtime) ReleasesLate() bool { return rt.releasePriority != engine.Top }

// Moved reports whether the next call that takes t will release it.
func (t *Tensor) Moved() bool { return !t.missing() && t.handle.state.Load() == moving }

// OverwriteNow is like Overwrite, but goes ahead even if the tensor's scope has been cancelled.
// It finishes a step that the other ranks rely on.
func (t *Tensor) OverwriteNow(change func(data []byte) error) error {
	h, rt := t.handle, t.handle.owner.rt
	if !h.layout.IsRowMajor() {
		return fmt.Errorf("%v is no row-major array, so the ranks cannot average it", t)
	}
	if err := rt.reference(t); err != nil {
		return Seen(err)
	}
	defer h.storage.unref()
	in := &engine.Instruction{Work: engine.Nothing, Observer: h.storage.maker}
	in.Update(&h.storage.variable)
	return Seen(rt.engine.Hold(context.Background(), in, func() error { return rt.Device.Change(h.value(in, true).Data, change) }))
}
