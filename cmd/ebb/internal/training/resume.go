package training

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/checkpoint"
)

// notesKey is the checkpoint's note that holds a [notes] as JSON.
const notesKey = "train"

// notes are what the loop keeps in a checkpoint.
type notes struct {
	// Earlier means that an earlier release began the run.
	Earlier   bool   `json:"earlier,omitempty"`
	Validated int    `json:"validated,omitempty"`
	Best      *Score `json:"best,omitempty"`
	// BestIn is the absolute path of the model that has the Best score.
	BestIn string `json:"best_in,omitempty"`
}

// An origin is the file that a job starts from. It is empty if there is none.
type origin struct {
	file string
	checkpoint.Contents
	notes
	unlock func() error
}

func (o *origin) exists() bool { return o.file != "" }

// earlier returns the value for [Start.Earlier].
func (o *origin) earlier() map[string]bool {
	if !o.Earlier {
		return nil
	}
	names := map[string]bool{}
	for _, name := range o.Weights {
		names[name] = true
	}
	return names
}

func (o *origin) describe(anyFrozen bool) string {
	switch {
	case !o.Resumable:
		return "the weights in " + o.file
	case anyFrozen && len(o.Identity) == 0:
		return fmt.Sprintf("the checkpoint %s, which is too old to tell whether the frozen weights are the same", o.file)
	}
	return "the checkpoint " + o.file
}

// findCheckpoint claims the checkpoint, and reads what it says. A file of weights alone is never written,
// since it may be the only copy of a trained model: the job's checkpoint is then a file beside it.
func (j *Job) findCheckpoint() (*origin, error) {
	from := &origin{unlock: func() error { return nil }}
	if j.Checkpoint == "" {
		return from, nil
	}
	if contents, err := checkpoint.Describe(j.Checkpoint); err == nil && !contents.Resumable {
		from.file, from.Contents, j.Checkpoint = j.Checkpoint, contents, checkpointBeside(j.Checkpoint, 1)
		j.warnf("%s holds only weights, so it is left as it is, and the checkpoint is %s", from.file, j.Checkpoint)
	}
	if j.writes() {
		unlock, err := checkpoint.Lock(j.Checkpoint)
		if err != nil {
			return nil, err
		}
		from.unlock = unlock
	}
	contents, err := checkpoint.Describe(j.Checkpoint)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return from, nil
	case err != nil:
		return from, err
	case !contents.Resumable:
		return from, fmt.Errorf("%s holds only weights too: move it away", j.Checkpoint)
	}
	from.file, from.Contents, from.Earlier = j.Checkpoint, contents, len(contents.Identity) == 0
	if text := contents.Notes[notesKey]; text != "" && (json.Unmarshal([]byte(text), &from.notes) != nil || from.Best != nil && from.Best.Loss == nil) {
		return from, fmt.Errorf("%s: its note %q is damaged", j.Checkpoint, notesKey)
	}
	if len(contents.Identity) == 0 && j.Accumulate > 1 {
		return from, fmt.Errorf("%s was made without --accumulate", j.Checkpoint)
	}
	return from, nil
}

// checkpointBeside names the checkpoint of a model that has none: tuned.checkpoint.safetensors for tuned.onnx.
// A number above 1 makes the name another.
func checkpointBeside(model string, number int) string {
	if model = filepath.Clean(model); filepath.Ext(model) == ".onnx" || filepath.Ext(model) == ".safetensors" {
		model = strings.TrimSuffix(model, filepath.Ext(model))
	}
	if number > 1 {
		return fmt.Sprintf("%s.checkpoint%d.safetensors", model, number)
	}
	return model + ".checkpoint.safetensors"
}

// identify works out what a checkpoint of this run depends on. That reads the frozen weights, so it is left until it is needed.
func (t *training) identify() error {
	if t.identity != nil {
		return nil
	}
	identity := map[string]string{"batches to a step (--accumulate)": fmt.Sprint(t.Accumulate)}
	if t.model.Identity != nil {
		ofModel, err := t.model.Identity()
		if err != nil {
			return err
		}
		maps.Copy(identity, ofModel)
	}
	t.identity = identity
	return nil
}

// state returns what a checkpoint holds. The run must have been identified.
func (t *training) state() checkpoint.Training {
	n := notes{Earlier: t.from.Earlier, Validated: t.validated, Best: t.best}
	if t.best != nil {
		n.BestIn = t.absoluteOutput()
	}
	text, _ := json.Marshal(n) //nolint:errchkjson // its numbers are finite
	return checkpoint.Training{
		Weights: t.model.Weights, Optimizer: t.optimizer, Runtime: t.rt, Batches: stepPosition{t.batches, t.position},
		Identity: t.identity, Notes: map[string]string{notesKey: string(text)},
	}
}

// stepPosition is the position after the last whole step. The batches themselves may have been read further.
type stepPosition struct {
	checkpoint.Batches
	position int
}

func (p stepPosition) Position() int { return p.position }

func (t *training) absoluteOutput() string {
	if path, err := filepath.Abs(t.Output); err == nil && t.Output != "" {
		return path
	}
	return t.Output
}

// resume loads the file that the job starts from, if there is one.
func (t *training) resume() error {
	t.savedAt = time.Now()
	if t.Checkpoint != "" { // now, since the model's file could be replaced during the run
		if err := t.identify(); err != nil {
			return err
		}
	}
	switch {
	case !t.from.exists():
		return nil
	case !t.from.Resumable:
		return t.loadWeights()
	}
	if err := t.state().Load(t.from.file); err != nil {
		return err
	}
	position, inEpoch := t.batches.Position(), t.batches.Batches()
	t.progress = progress{position/inEpoch*t.stepsInEpoch + divideUp(position%inEpoch, t.Accumulate), position, t.from.Validated, t.from.Best}
	t.saved = t.progress
	return t.checkBest()
}

func (t *training) loadWeights() error {
	if err := checkpoint.LoadWeights(t.from.file, t.model.Weights); err != nil {
		return err
	}
	unused := slices.DeleteFunc(slices.Clone(t.from.Weights), func(name string) bool {
		return t.model.Weights[name] != nil || strings.HasSuffix(name, "num_batches_tracked") // PyTorch's counter, which ONNX has no use for
	})
	if len(unused) > 0 {
		t.warnf("of the tensors in %s, these are not read, since the model lacks them or keeps them fixed: %s", t.from.file, listSome(unused))
	}
	return nil
}

// checkBest forgets the best score so far unless the output still has that model. A checkpoint has only the latest one.
func (t *training) checkBest() error {
	if t.best == nil {
		return nil
	}
	if t.validation == nil {
		t.best = nil
		return nil
	}
	_, err := os.Stat(t.Output)
	lost := t.Output != "" && (t.from.BestIn != t.absoluteOutput() || err != nil && t.Group.Rank() == 0)
	votes, err := t.vote(lost)
	if err != nil || !votes[0] {
		return err
	}
	if t.best.Step != t.done {
		t.warnf("the best model so far, that of epoch %d, is not in %s, which will get the best from here on", t.best.Epoch, t.Output)
	}
	t.best, t.validated = nil, 0
	return nil
}
