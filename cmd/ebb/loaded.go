package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// loaded is a model in a runtime of its own, with the files of its inputs open.
type loaded struct {
	rt     *ebb.Runtime
	model  *ebb.Model
	inputs *feed.Inputs
	saved  traindata.Saved // by ebb train
	plan   *ebb.Plan
	took   time.Duration // to load and to plan
}

// modelFile returns the file that a path on the command line stands for: for a folder, the model.onnx in it.
func modelFile(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, "model.onnx")
	}
	return path
}

// withModel loads a model, opens its input files, calls use, and closes everything.
func withModel(c *cobra.Command, common *commonFlags, name string, files fileFlags, use func(*loaded) error, options ...ebb.Option) (err error) {
	file, err := common.fetchONNX(c, name)
	if err != nil {
		return err
	}
	l, began := new(loaded), time.Now()
	l.rt, err = common.runtime(options...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.rt.Close()) }()
	l.model, err = l.rt.Load(c.Context(), file)
	if err == nil && files.only != nil {
		l.model, err = l.model.Only(files.only...)
	}
	if err != nil {
		return err
	}
	l.took = time.Since(began)
	if l.saved, err = traindata.LoadFile(file); err != nil {
		return err
	}
	if err := l.openInputs(c, files); err != nil {
		return err
	}
	defer l.inputs.Close()
	return adviseInput(c, use(l))
}

// adviseInput adds the flags that give an input to an error about a missing one.
func adviseInput(c *cobra.Command, err error) error {
	switch {
	case !errors.Is(err, program.ErrMissingInput):
		return err
	case c.Flags().Lookup("shape") != nil:
		return fmt.Errorf("%w. Give it with -i, or give the sizes that the model leaves open with --shape", err)
	}
	return fmt.Errorf("%w. Give it with -i", err)
}

// specs describes the inputs to the planner.
func (l *loaded) specs() map[string]ebb.Spec {
	specs := map[string]ebb.Spec{}
	for name, spec := range l.inputs.Specs {
		specs[name] = ebb.Spec{Shape: spec.Shape, Data: spec.Data}
	}
	return specs
}

// check plans a run. It fails if the run does not fit the budget, or if its files could not be saved.
func (l *loaded) check(inputs map[string]ebb.Spec, files fileFlags) (err error) {
	began := time.Now()
	l.plan, err = l.model.Plan(inputs)
	l.took += time.Since(began)
	if err == nil && files.output != "" {
		err = feed.CheckOutput(files.output, feed.OutputNames(l.model.Outputs()))
	}
	if err == nil && files.report != "" {
		err = atomicfile.Check(files.report)
	}
	return err
}

// withInputs checks the run first, so that a failure comes early, and then reads the inputs and calls use.
func (l *loaded) withInputs(ctx context.Context, files fileFlags, use func(*ebb.Scope, ebb.Inputs) error) (err error) {
	if err := l.check(l.specs(), files); err != nil {
		return l.inputs.Hint(err)
	}
	began := time.Now()
	freePlanningMemory(l.plan, l.rt.Stats().Budget)
	l.took += time.Since(began)
	s := l.rt.Scope(ctx)
	defer func() { err = errors.Join(err, s.Close()) }()
	alloc := feed.NewAllocator(s, ebb.FromStrings)
	tensors, err := feed.Read(l.inputs, alloc, l.rt.Stats().Budget)
	if err == nil {
		err = errors.Join(l.scale(tensors), feed.Generate(l.inputs, alloc, tensors))
	}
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
