package ebb

import (
	"context"
	"errors"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// fit returns the plan for the budget, whatever other scopes are running. Only if
// tensors that will stay leave no room for that one does it take a leaner one.
func (v *invocation) fit(program *plan.Program, inputs []exec.Value, terms exec.Terms) (*exec.Prepared, error) {
	executor := v.scope.rt.executor
	v.footprint = exec.Footprint(inputs)
	terms.Limit = max(executor.Capacity()-v.footprint, 1)
	p, err := executor.Prepare(program, inputs, terms)
	held := v.beside()
	if err != nil || held <= 0 || p.Total() > terms.Limit || p.Total()+held+pages.Size <= terms.Limit {
		return p, err
	}
	step := max(terms.Limit/16, pages.Size) // so that there are few such plans
	terms.Limit = max(terms.Limit-(held+pages.Size+step-1)/step*step, 1)
	return executor.Prepare(program, inputs, terms)
}

// beside returns the bytes, other than its operands, that will stay while the invocation runs.
func (v *invocation) beside() int64 {
	ledger := &v.scope.rt.ledger
	own, lasting, operands := v.scope.account.Held(), ledger.Lasting(), int64(0)
	for _, o := range v.operands {
		charged, size := o.storage.charged.Load(), int64(o.size)
		if charged == 0 {
			continue
		}
		if operands += size; o.storage.maker == v.scope {
			own -= size
		}
		if ledger.Lasts(charged) {
			lasting -= size
		}
	}
	if v.inUse > 0 {
		return v.inUse - operands
	}
	return max(own, min(own+lasting, ledger.Held()-operands)) // its own may be among the lasting
}

// execute runs the plan, or a leaner one if waiting will not make room for it.
func (v *invocation) execute(inputs []exec.Value) ([]exec.Value, error) {
	job := v.job()
	job.Verify, job.Admitter = v.verify, (*flexible)(&v.call)
	for {
		outputs := make([]exec.Value, len(v.plan.Outputs))
		if err := v.scope.rt.executor.Run(job, v.plan, inputs, outputs); err == nil || !v.makeWay(err, inputs) {
			return outputs, err
		}
		job.Admitter = nil
	}
}

// flexible is a call that would rather hear that it is crowded out than go on waiting.
type flexible call

// Wait implements exec.Waiter.
func (f *flexible) Wait(need, holds int64, try func(context.Context) error) error {
	return (*call)(f).wait(admit.Request{Need: need, Holds: holds, Flexible: true, Try: try})
}

// makeWay takes a leaner plan, if the run was refused because others hold its room and are
// not about to release it. It reports whether to try again.
func (v *invocation) makeWay(err error, inputs []exec.Value) bool {
	refusal, ok := errors.AsType[exec.Refusal](err)
	if !ok {
		return false
	}
	shortage, ok := errors.AsType[*mem.Error](refusal)
	crowded := errors.Is(refusal, admit.ErrCrowded)
	if !ok || !crowded && !errors.Is(refusal, admit.ErrDeadlock) {
		return false
	}
	if crowded {
		v.scope.rt.ledger.Settle() // so that later runs need not wait to find out
	}
	stats := shortage.Stats
	v.inUse = stats.Used - stats.For(mem.Weights).Bytes
	lean, err := v.prepare(inputs)
	if err != nil || lean.Total() >= v.plan.Total() || !crowded && lean.Total()+v.footprint+v.beside() > stats.Budget {
		return crowded
	}
	v.plan = lean
	return true
}
