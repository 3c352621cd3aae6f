// Package checkpoint saves a training run and resumes it, with the same bits as if it had not stopped.
//
// A checkpoint is a safetensors file. Each weight is stored under its name, and the optimizer's state for the
// weight NAME under "optimizer.momentum.NAME" and "optimizer.square.NAME". The metadata has the keys
// "ebb.version", which is 1, "ebb.random", "ebb.steps", "ebb.position" and "ebb.order", and a key that
// starts with "ebb.identity." or "ebb.note." for each entry of a training's Identity and Notes.
package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/optim"
)

const (
	version = "1"

	versionKey, randomKey, stepsKey, positionKey, orderKey = "ebb.version", "ebb.random", "ebb.steps", "ebb.position", "ebb.order"
	statePrefix                                            = "optimizer."
	identityPrefix, notePrefix                             = "ebb.identity.", "ebb.note."
)

// Training is what a checkpoint holds. Any field but Weights may be nil, and is then neither saved nor loaded.
// No training step may run during Save or Load.
type Training struct {
	// Weights are the parameters and running statistics, as a net or a trainable model names them.
	Weights   map[string]*ebb.Tensor
	Optimizer *optim.Optimizer
	// Runtime holds the state of dropout's random numbers, and Data holds the position in the examples.
	Runtime *ebb.Runtime
	Data    *data.Loader
	// Batches takes the place of Data, for examples that no loader reads.
	Batches Batches
	// Identity describes what the run depends on and the file does not hold, such as "frozen weights" with
	// [ebb.Trainable.FrozenDigest]. Load refuses a file that has another value for one of its keys.
	Identity map[string]string
	// Notes are saved for the caller, who gets them back from [Describe].
	Notes map[string]string
}

// Batches is a position in a sequence of batches. Its methods are those of [data.Loader].
type Batches interface {
	Position() int
	Seek(position int)
	Order() string
}

func (t Training) batches() Batches {
	if t.Data != nil {
		return t.Data
	}
	return t.Batches
}

func (t Training) tensors() (map[string]stored, error) {
	all, names := map[string]stored{}, map[*ebb.Tensor]string{}
	for name, w := range t.Weights {
		all[name], names[w] = stored{w, w.Shape(), nil}, max(names[w], name)
		if strings.HasPrefix(name, statePrefix) {
			return nil, fmt.Errorf("a weight cannot be called %q", name)
		}
	}
	if t.Optimizer == nil {
		return all, nil
	}
	parameters, momenta, squares := t.Optimizer.State()
	for kind, state := range map[string][]*ebb.Tensor{"momentum.": momenta, "square.": squares} {
		for i, s := range state {
			if names[parameters[i]] == "" {
				return nil, fmt.Errorf("the optimizer's parameter %d is not among the weights", i)
			}
			all[statePrefix+kind+names[parameters[i]]] = stored{s, parameters[i].Shape(), t.group()}
		}
	}
	return all, nil
}

// Save writes a checkpoint. The file is replaced whole or not at all, even if the process is killed.
//
// If the optimizer is one of several ranks', all of them must call Save, and rank 0 writes the file.
// Any number of ranks can load it, each by itself.
func (t Training) Save(file string) error {
	return t.group().Agree("finishing a checkpoint", t.save(file))
}

func (t Training) save(file string) error {
	tensors, err := t.tensors()
	header := safetensors.Header{Tensors: map[string]safetensors.Entry{}, Metadata: map[string]string{versionKey: version}}
	if t.Optimizer != nil {
		header.Metadata[stepsKey] = fmt.Sprint(t.Optimizer.Steps())
	}
	if t.Runtime != nil {
		header.Metadata[randomKey] = fmt.Sprint(t.Runtime.RandomState())
	}
	if t.batches() != nil {
		header.Metadata[positionKey], header.Metadata[orderKey] = fmt.Sprint(t.batches().Position()), t.batches().Order()
	}
	for prefix, entries := range map[string]map[string]string{identityPrefix: t.Identity, notePrefix: t.Notes} {
		for name, value := range entries {
			header.Metadata[prefix+name] = value
		}
	}
	names := slices.Sorted(maps.Keys(tensors))
	for _, name := range names {
		err = cmp.Or(err, tensors[name].Err(), header.Add(name, tensors[name].DType(), tensors[name].shape))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return t.writeOnRankZero(file, func(w io.Writer) error {
		err := header.Write(w)
		for i := 0; i < len(names) && err == nil; i++ {
			err = tensors[names[i]].write(w)
		}
		return err
	})
}

// Load restores a checkpoint. From a safetensors file that is no checkpoint it reads just the weights, as
// [LoadWeights] does. It checks that the whole file matches t before it changes anything. A missing file is [os.ErrNotExist].
func (t Training) Load(file string) error {
	return withHeader(file, func(f *os.File, header *safetensors.Header) error {
		if header.Metadata[versionKey] == "" && header.Metadata[stepsKey] == "" {
			return loadWeights(f, header, t.Weights)
		}
		return t.load(f, header)
	})
}

func (t Training) load(f *os.File, header *safetensors.Header) error {
	t.dropUnusedState(header)
	tensors, err := t.tensors()
	counts, countErr := t.counts(header.Metadata)
	if err := cmp.Or(err, countErr, t.match(header, tensors), t.checkIdentity(header.Metadata)); err != nil {
		return err
	}
	for name, x := range tensors {
		if err := x.read(f, header.Start+header.Tensors[name].Offsets[0]); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	if t.Optimizer != nil {
		t.Optimizer.SetSteps(int(counts[stepsKey]))
	}
	if t.Runtime != nil {
		t.Runtime.SetRandomState(counts[randomKey])
	}
	if t.batches() != nil {
		t.batches().Seek(int(counts[positionKey]))
	}
	return nil
}

// dropUnusedState takes out of a header the optimizer's state for weights that cannot be trained. Earlier
// releases trained the constants that normalize a model's input.
func (t Training) dropUnusedState(header *safetensors.Header) {
	if t.Optimizer == nil {
		return
	}
	parameters, _, _ := t.Optimizer.State()
	for name, w := range t.Weights {
		before := len(header.Tensors)
		if !(*run.Tensor)(w).RequiresGrad() && !slices.Contains(parameters, w) {
			delete(header.Tensors, statePrefix+"momentum."+name)
			delete(header.Tensors, statePrefix+"square."+name)
		}
		if len(header.Tensors) < before {
			slog.Warn("the checkpoint's run trained a constant, which from now on keeps the value that it has there", "name", name)
		}
	}
}

func (t Training) counts(metadata map[string]string) (counts map[string]uint64, err error) {
	counts = map[string]uint64{}
	for key, wanted := range map[string]bool{stepsKey: t.Optimizer != nil, randomKey: t.Runtime != nil, positionKey: t.batches() != nil} {
		counts[key], err = strconv.ParseUint(metadata[key], 10, 64)
		if wanted && (err != nil || key != randomKey && counts[key] > 1<<48) {
			return nil, fmt.Errorf("its metadata has no valid %q, so training cannot resume from it", key)
		}
	}
	if t.batches() != nil && metadata[orderKey] != t.batches().Order() {
		return nil, fmt.Errorf("it is for %q, and this training has %q", metadata[orderKey], t.batches().Order())
	}
	return counts, nil
}

func (t Training) match(header *safetensors.Header, tensors map[string]stored) error {
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		x := tensors[name]
		switch e, found := header.Tensors[name]; {
		case !found:
			return fmt.Errorf("it has no tensor %q, so it is for another model, optimizer or choice of frozen weights", name)
		case e.Type != safetensors.TypeName(x.DType()) || !slices.Equal(e.Shape, x.shape):
			return errors.Join(fmt.Errorf("its tensor %q is %q%v, and should be %v%v", name, e.Type, e.Shape, x.DType(), tensor.Shape(x.shape)), x.Err())
		case e.Offsets[1]-e.Offsets[0] != int64(tensor.Bytes(x.DType(), tensor.Shape(e.Shape).Len())):
			return fmt.Errorf("its entry %q is damaged", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(header.Tensors)) {
		if tensors[name].Tensor == nil && (t.Optimizer != nil || !strings.HasPrefix(name, statePrefix)) {
			return fmt.Errorf("it also has a tensor %q, so it is for another model, optimizer or choice of frozen weights", name)
		}
	}
	return nil
}
