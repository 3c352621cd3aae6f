package ebb

import (
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// ErrGroupBroken matches the errors that mean that another rank has died or stalled. The process should then exit.
var ErrGroupBroken = ranks.ErrBroken

// Group is the processes that train one model together, which are called ranks. Package mpi makes one.
// A nil group is that of a process that works alone: rank 0 of 1.
//
// All ranks must take steps, save and load checkpoints and call the group's methods in the same order, from
// one goroutine at a time. If one of these fails on any rank, it fails on all.
type Group ranks.Group

func (g *Group) core() *ranks.Group { return (*ranks.Group)(g) }

// WithGroup makes a runtime one rank of a group. Its optimizers then take each step together with those
// of the other ranks, and its dropout differs from theirs. The default budget and threads are divided
// among the ranks that share a machine.
func WithGroup(g *Group) Option { return func(s *settings.Settings) { s.Group = g.core() } }

// Group returns the group that was given to [WithGroup], or nil.
func (rt *Runtime) Group() *Group { return (*Group)(rt.core.Config.Group) }

// Rank returns this process's number, from 0 to below Size.
func (g *Group) Rank() int { return g.core().Rank() }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.core().Size() }

// Shard returns the range of a parameter's row-major elements for which this rank holds the optimizer's state.
func (g *Group) Shard(shape []int) (first, end int) { return g.core().Shard(shape, g.Rank()) }

// Sum replaces each value by its sum over the ranks, with the same bits on all of them. It is for a few
// numbers, such as the totals of a validation, or votes on whether to stop.
func (g *Group) Sum(values []float64) error { return g.core().Sum(values) }

// Match fails unless all ranks have the same settings. The error names the first that differs.
func (g *Group) Match(settings map[string]string) error { return g.core().Match(settings) }

// Close waits until all ranks have closed the group, and ends MPI. Meanwhile the steps of the other ranks
// fail, rather than wait for this one. Closing twice is harmless.
func (g *Group) Close() error { return g.core().Leave(nil) }
