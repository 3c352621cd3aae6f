package main

import (
	"context"
	"errors"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// loaded is a model in a runtime of its own, with the files of its inputs open.
type loaded struct {
	rt     *ebb.Runtime
	model  *ebb.Model
	inputs *feed.Inputs
	plan   *ebb.Plan
	took   time.Duration // to load and to plan
}

func withModel(ctx context.Context, common *commonFlags, file string, files fileFlags, use func(*loaded) error, options ...ebb.Option) (err error) {
	l, began := new(loaded), time.Now()
	if l.rt, err = common.runtime(options...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.rt.Close()) }()
	if l.model, err = l.rt.Load(ctx, file); err != nil {
		return err
	}
	l.took = time.Since(began)
	if l.inputs, err = feed.Open(l.model.Inputs(), files.inputs, files.pictures); err != nil {
		return err
	}
	defer l.inputs.Close()
	return use(l)
}

// specs describes the inputs to the planner.
func (l *loaded) specs() map[string]ebb.Spec {
	specs := map[string]ebb.Spec{}
	for name, spec := range l.inputs.Specs {
		specs[name] = ebb.Spec{Shape: spec.Shape, Data: spec.Data}
	}
	return specs
}

// check fails unless a run fits, and its files can be saved.
func (l *loaded) check(inputs map[string]ebb.Spec, files fileFlags) (err error) {
	began := time.Now()
	l.plan, err = l.model.Plan(inputs)
	if l.took += time.Since(began); err == nil && files.output != "" {
		err = feed.CheckOutput(files.output, feed.OutputNames(l.model.Outputs()))
	}
	if err == nil && files.report != "" {
		err = atomicfile.Check(files.report)
	}
	return err
}

// withInputs reads the inputs, unless the job is bound to fail.
func (l *loaded) withInputs(ctx context.Context, files fileFlags, use func(*ebb.Scope, ebb.Inputs) error) (err error) {
	if err := l.check(l.specs(), files); err != nil {
		return l.inputs.Hint(err)
	}
	began := time.Now()
	tidyAfter(l.plan, l.rt)
	l.took += time.Since(began)
	s := l.rt.Scope(ctx)
	defer func() { err = errors.Join(err, s.Close()) }()
	tensors, err := feed.Read(l.inputs, feed.NewAllocator(s, ebb.FromStrings), l.rt.Stats().Budget)
	if err != nil {
		return err
	}
	return use(s, tensors)
}

func (l *loaded) save(file string, outputs ebb.Outputs) error {
	if file == "" {
		return nil
	}
	return feed.Save(file, feed.OutputNames(l.model.Outputs()), outputs)
}

func saveReport(file string, p *ebb.Plan) error {
	if file == "" {
		return nil
	}
	return atomicfile.Write(file, p.WriteReport)
}
