package bench

import (
	"context"
	"flag"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
)

var (
	modelFile  = flag.String("model", "", "an ONNX file")
	inputsFile = flag.String("inputs", "", "a .npz file of its inputs")
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func newScope(b *testing.B, options ...ebb.Option) (*ebb.Runtime, *ebb.Scope) {
	b.Helper()
	rt, err := ebb.New(options...)
	check(b, err)
	s := rt.Scope(context.Background())
	b.Cleanup(func() {
		check(b, s.Close())
		check(b, rt.Close())
	})
	return rt, s
}

// A subject is the model of the flags, with its inputs.
type subject struct {
	rt     *ebb.Runtime
	model  *ebb.Model
	specs  map[string]ebb.Spec
	inputs ebb.Inputs
}

func newSubject(b *testing.B, options ...ebb.Option) subject {
	b.Helper()
	if *modelFile == "" {
		b.Skip("needs -model and -inputs")
	}
	rt, s := newScope(b, options...)
	model, err := rt.Load(b.Context(), *modelFile)
	check(b, err)
	files, err := feed.Open(model.Inputs(), []string{*inputsFile}, feed.PictureOptions{})
	check(b, err)
	defer files.Close()
	inputs, err := feed.Read(files, feed.NewAllocator(s, ebb.FromStrings), ebb.GiB)
	check(b, err)
	specs := map[string]ebb.Spec{}
	for name, spec := range files.Specs {
		specs[name] = ebb.Spec{Shape: spec.Shape, Data: spec.Data}
	}
	return subject{rt, model, specs, inputs}
}

func (m subject) run(b *testing.B) error {
	s := m.rt.Scope(b.Context())
	defer s.Close()
	_, err := m.model.Run(s, m.inputs)
	return err
}
