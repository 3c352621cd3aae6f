// Package conform runs folders in ONNX's test layout: a model.onnx beside folders
// test_data_set_N of input_K.pb and output_K.pb.
package conform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

const modelFile = "model.onnx"

// Find returns the cases in a folder: itself, or those at any depth below it.
func Find(root string) (cases []string, err error) {
	const deepest = 8 // links may go round in a circle
	var visit func(dir string, depth int) error
	visit = func(dir string, depth int) error {
		if _, err := os.Lstat(filepath.Join(dir, modelFile)); err == nil {
			cases = append(cases, dir)
			return nil
		}
		entries, err := os.ReadDir(dir)
		for i := 0; i < len(entries) && err == nil && depth < deepest; i++ {
			child := filepath.Join(dir, entries[i].Name())
			if info, statErr := os.Stat(child); statErr == nil && info.IsDir() {
				err = visit(child, depth+1)
			}
		}
		return err
	}
	if err = visit(root, 0); err == nil && cases == nil {
		err = fmt.Errorf("%s holds no folder with a %s", root, modelFile)
	}
	return cases, err
}

// Tolerance is how far a float may be from the wanted one: Absolute, plus Relative times that.
// Where a field is nil, a case's data.json applies, or else ONNX's default.
type Tolerance struct {
	Relative *float64 `json:"rtol"`
	Absolute *float64 `json:"atol"`
}

func (t Tolerance) forCase(dir string) (Tolerance, error) {
	own := Tolerance{new(1e-3), new(1e-7)}
	text, err := os.ReadFile(filepath.Join(dir, "data.json"))
	if err == nil {
		if err = json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\uFEFF")), &own); err == nil && (own.Relative == nil || own.Absolute == nil) {
			err = errors.New("a tolerance is null")
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return t, fmt.Errorf("data.json: %w", err)
	}
	return Tolerance{cmp.Or(t.Relative, own.Relative), cmp.Or(t.Absolute, own.Absolute)}, nil
}

// Run runs a case's data sets in order on one loaded model, and returns the first fault.
func Run(ctx context.Context, rt *ebb.Runtime, dir string, tolerance Tolerance) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // one case must not hide the rest
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	if tolerance, err = tolerance.forCase(dir); err != nil {
		return err
	}
	model, err := rt.Load(ctx, filepath.Join(dir, modelFile))
	if err != nil {
		return err
	}
	defer model.Close()
	sets := numbered(dir, "test_data_set_", "")
	if sets == nil {
		return errors.New("it has no folder test_data_set_0")
	}
	for _, set := range sets {
		s := rt.Scope(ctx)
		if err := errors.Join(runSet(s, model, set, tolerance), s.Close()); err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(set), err)
		}
	}
	return nil
}

// numbered returns the entries of a folder that are a number between two affixes, in order.
func numbered(dir, prefix, suffix string) (paths []string) {
	entries, _ := os.ReadDir(dir) // the caller says what it lacks
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) && strings.HasSuffix(e.Name(), suffix) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return len(a) - len(b) })
	return paths
}

// eachTensor calls use for a data set's inputs or outputs, with the name of the port that each is for.
func eachTensor(set, kind string, ports []ebb.Port, use func(port string, w *weight.Weight) error) error {
	files := numbered(set, kind+"_", ".pb")
	if kind == "output" && files == nil {
		return errors.New("it has no output_0.pb")
	}
	for i, file := range files {
		var like graph.Port
		if i < len(ports) {
			like.Type, like.Optional = ports[i].Type, ports[i].Optional
		}
		w, closer, err := onnx.OpenValue(file, like)
		if err != nil {
			return err
		}
		port := w.Name
		if !slices.ContainsFunc(ports, func(p ebb.Port) bool { return p.Name == port }) && i < len(ports) {
			port = ports[i].Name
		}
		if err := errors.Join(use(port, w), closer()); err != nil {
			return fmt.Errorf("%s %q: %w", kind, port, err)
		}
	}
	return nil
}

func runSet(s *ebb.Scope, model *ebb.Model, set string, tolerance Tolerance) error {
	inputs := ebb.Inputs{}
	err := eachTensor(set, "input", model.Inputs(), func(port string, w *weight.Weight) error {
		if w.Type == tensor.None {
			return nil
		}
		inputs[port] = upload(s, w)
		return errors.Unwrap(inputs[port].Err())
	})
	if err != nil {
		return err
	}
	outputs, err := model.Run(s, inputs)
	if err != nil {
		return err
	}
	check := func(tensors map[string]*ebb.Tensor, t Tolerance) func(string, *weight.Weight) error {
		return func(port string, want *weight.Weight) error {
			if tensors[port] == nil && want.Type == tensor.None {
				return nil
			}
			return feed.View(tensors[port], func(got *tensor.Dense) error { return compare(got, want, t) })
		}
	}
	if err := eachTensor(set, "output", model.Outputs(), check(outputs, tolerance)); err != nil {
		return err
	}
	if err := eachTensor(set, "input", model.Inputs(), check(inputs, Tolerance{new(0.0), new(0.0)})); err != nil {
		return fmt.Errorf("the run changed its %w", err)
	}
	return nil
}

func upload(s *ebb.Scope, w *weight.Weight) *ebb.Tensor {
	if !tensor.IsBoxed(w.Type) {
		return s.Make(w.Type, w.Shape, func(data []byte) error { return w.Read(data, 0) })
	}
	d, _ := w.Dense() // it is in memory
	if d.Type == tensor.String {
		texts := box.OpenStrings(d.Data)
		return ebb.FromStrings(s, texts.All(), texts.Shape...)
	}
	items := make([]*ebb.Tensor, box.Sequence(d.Data).Len())
	for i := range items {
		items[i] = upload(s, weight.FromDense("", new(box.Sequence(d.Data).At(i).Dense))).Move()
	}
	return s.Sequence(items...)
}
