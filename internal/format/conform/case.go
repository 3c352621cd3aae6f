// Package conform reads and checks test cases in ONNX's test layout. A case is a folder that holds
// model.onnx and folders named test_data_set_N, each with files input_K.pb and output_K.pb.
package conform

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/weight"
)

const modelFile = "model.onnx"

// Find returns root if it is a case, and otherwise the cases in the folders below it.
func Find(root string) (cases []string, err error) {
	const maxDepth = 8 // symbolic links may form a cycle
	var visit func(dir string, depth int) error
	visit = func(dir string, depth int) error {
		if _, err := os.Lstat(filepath.Join(dir, modelFile)); err == nil {
			cases = append(cases, dir)
			return nil
		}
		entries, err := os.ReadDir(dir)
		for i := 0; i < len(entries) && err == nil && depth < maxDepth; i++ {
			child := filepath.Join(dir, entries[i].Name())
			if info, statErr := os.Stat(child); statErr == nil && info.IsDir() {
				err = visit(child, depth+1)
			}
		}
		return err
	}
	err = visit(root, 0)
	if err == nil && cases == nil {
		err = fmt.Errorf("%s holds no folder with a %s", root, modelFile)
	}
	return cases, err
}

// Tolerance is how far a float may be from the expected value x: Absolute + Relative*|x|.
// A nil field is taken from the case's data.json, or else is ONNX's default.
type Tolerance struct {
	Relative *float64 `json:"rtol"`
	Absolute *float64 `json:"atol"`
}

func (t Tolerance) forCase(dir string) (Tolerance, error) {
	fromFile := Tolerance{new(1e-3), new(1e-7)}
	text, err := os.ReadFile(filepath.Join(dir, "data.json"))
	if err == nil {
		err = json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\uFEFF")), &fromFile)
		if err == nil && (fromFile.Relative == nil || fromFile.Absolute == nil) {
			err = errors.New("a tolerance is null")
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return t, fmt.Errorf("data.json: %w", err)
	}
	return Tolerance{cmp.Or(t.Relative, fromFile.Relative), cmp.Or(t.Absolute, fromFile.Absolute)}, nil
}

// numbered returns the entries of a folder whose names have a prefix and a suffix, ordered by the number between them.
func numbered(dir, prefix, suffix string) (paths []string) {
	entries, _ := os.ReadDir(dir) // the caller reports an empty result
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) && strings.HasSuffix(e.Name(), suffix) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return len(a) - len(b) })
	return paths
}

// eachTensor calls use for a data set's inputs or outputs, with the name of the port that each is for.
func eachTensor(set, kind string, ports []feed.Port, use func(port string, w *weight.Weight) error) error {
	files := numbered(set, kind+"_", ".pb")
	if kind == "output" && files == nil {
		return errors.New("it has no output_0.pb")
	}
	fileOf := map[string]string{}
	for i, file := range files {
		var like graph.Port
		if i < len(ports) {
			like.Type, like.Optional = ports[i].Type, ports[i].Optional
		}
		w, closer, err := onnx.OpenValue(file, like)
		if err != nil {
			return err
		}
		port, err := portFor(w.Name, i, kind, ports)
		if other := fileOf[port]; err == nil && other != "" && (kind == "input" || !listedTwice(port, ports)) {
			err = fmt.Errorf("%s is for %s %q too", filepath.Base(other), kind, port)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("%s: %w", filepath.Base(file), err), closer())
		}
		fileOf[port] = file
		if err := errors.Join(use(port, w), closer()); err != nil {
			return fmt.Errorf("%s %q: %w", kind, port, err)
		}
	}
	return nil
}

// portFor returns the port that a file's value is for. Only a value with no name is matched by its position.
func portFor(name string, position int, kind string, ports []feed.Port) (string, error) {
	names := make([]string, len(ports))
	for i, p := range ports {
		names[i] = p.Name
	}
	switch {
	case name == "" && position < len(names):
		return names[position], nil
	case name == "":
		return "", fmt.Errorf("it has no name, and the model has only the %ss %q", kind, names)
	case kind == "output" && !slices.Contains(names, name): // the model itself refuses an unknown input
		return "", fmt.Errorf("the model has no output %q, only %q", name, names)
	}
	return name, nil
}

func listedTwice(name string, ports []feed.Port) bool {
	return len(slices.DeleteFunc(slices.Clone(ports), func(p feed.Port) bool { return p.Name != name })) > 1
}
