package training

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// saveOutput saves the model, if the job has an output. It is called on every process.
func (t *training) saveOutput() error {
	if t.Output == "" {
		return nil
	}
	err := t.checkWeights()
	if err == nil && t.writes() {
		t.rt.Trim() // writing takes heap and code, which should not come on top of a step's idle pages
		err = t.model.Save(t.Output)
	}
	return t.agree(err)
}

// saveTo saves a checkpoint, and makes that file the job's. It is called on every process.
func (t *training) saveTo(file string) error {
	if err := t.agree(errors.Join(t.identify(), t.checkWeights())); err != nil {
		return err
	}
	t.Checkpoint = file
	err := t.state().Save(file)
	if err == nil {
		t.saved = t.progress
	}
	return err
}

// saveRegularly saves the checkpoint in the course of a run, which goes on even if that fails.
func (t *training) saveRegularly() {
	if t.progress == t.saved {
		return
	}
	if err := t.saveTo(t.Checkpoint); err != nil && !endsJob(err) { // the step will find that out too
		t.warnf("the checkpoint is not saved, and training goes on: %v", err)
	}
	t.savedAt = time.Now()
}

// finish saves the model and then the checkpoint. The model comes first, so that it gets what space is left on the disk.
func (t *training) finish() error {
	if t.best == nil { // or else the output has the best model already
		if err := t.saveOutput(); err != nil {
			return t.stop(err)
		}
	}
	if t.Checkpoint == "" || t.progress == t.saved {
		return nil
	}
	file := t.Checkpoint
	err := t.saveTo(file)
	switch {
	case err == nil:
		return nil
	case t.Output != "":
		return fmt.Errorf("the model is saved in %s, but the last checkpoint is not: %w", t.Output, err)
	}
	return t.saveElsewhere(err)
}

// stop ends a run early. It saves a checkpoint first, even if the job has none, unless the job
// was not going to save anything. It returns the cause, with what was saved.
func (t *training) stop(cause error) error {
	if errors.Is(cause, errInterrupted) {
		cause = fmt.Errorf("stopped after step %d", t.done)
	}
	if t.done == 0 || !t.keepsAnything() || cannotSave(cause) {
		return cause
	}
	file, next := t.Checkpoint, "the same command goes on from there"
	if file == "" {
		file = t.freeCheckpoint()
		next = "add --checkpoint " + file + " to go on from there"
	}
	if t.progress != t.saved {
		if err := t.saveTo(file); err != nil {
			return t.saveElsewhere(errors.Join(cause, err))
		}
	}
	return fmt.Errorf("%w\nsaved %s after step %d: %s", cause, file, t.done, next)
}

// cannotSave reports whether an error rules out a checkpoint in any place.
func cannotSave(err error) bool { return endsJob(err) || errors.Is(err, errDiverged) }

// freeCheckpoint returns a name beside the output that no file has.
func (t *training) freeCheckpoint() string {
	output := t.Output
	if base := filepath.Base(output); base == "." || base == ".." {
		output = t.absoluteOutput()
	}
	for number := 1; ; number++ {
		if _, err := os.Lstat(checkpointBeside(output, number)); err != nil {
			return checkpointBeside(output, number)
		}
	}
}

// saveElsewhere is the last resort: the folder for temporary files may be on another disk.
func (t *training) saveElsewhere(cause error) error {
	if cannotSave(cause) {
		return cause
	}
	var folder string
	var err error
	if t.writes() {
		folder, err = os.MkdirTemp("", "ebb-train-")
	}
	file := filepath.Join(folder, "checkpoint.safetensors")
	if err = t.agree(err); err == nil {
		err = t.saveTo(file)
	}
	if err == nil {
		return fmt.Errorf("%w\nsaved %s after step %d: move it to a safe place, and name it with --checkpoint to go on from there", cause, file, t.done)
	}
	if folder != "" {
		err = errors.Join(err, os.Remove(folder))
	}
	return errors.Join(cause, err)
}
