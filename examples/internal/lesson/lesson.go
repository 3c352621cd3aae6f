// Package lesson holds the code that the training examples have in common: flags, data and the training loop.
package lesson

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/nn"
)

// Lesson is one example: a model, its data and how to train it.
type Lesson struct {
	Data  Source
	Model func(net *nn.Net, d *Data) nn.Layer

	Batch, Epochs int
	Rate          float64

	// RestartHalfway stops training halfway, frees everything, and resumes from a checkpoint.
	RestartHalfway bool
	// After, if set, is called once the model is trained.
	After func(s *ebb.Scope) error

	data, output, checkpoint, log string
	steps                         int
	budget                        int64
	losses                        []float32
}

// Main runs a lesson as a command. It fails if the loss does not fall, or a byte is leaked.
func Main(l Lesson) {
	flag.StringVar(&l.data, "data", "", "real data, in place of some that is made up")
	flag.IntVar(&l.Epochs, "epochs", l.Epochs, "passes over the data")
	flag.IntVar(&l.steps, "steps", 0, "train for that many steps instead")
	flag.Int64Var(&l.budget, "budget", 256, "the memory budget, in MiB")
	flag.StringVar(&l.output, "o", "", "export the trained model to an ONNX file")
	flag.StringVar(&l.checkpoint, "checkpoint", "", "resume from this file, and save it after each epoch and on Ctrl-C")
	flag.StringVar(&l.log, "log", "", "write each step's loss and memory to a CSV file")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := l.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (l *Lesson) run(ctx context.Context) error {
	scratch, err := os.MkdirTemp("", "ebb-example")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	d, err := l.Data(l.data, scratch)
	if err != nil {
		return err
	}
	defer d.close()
	if l.steps <= 0 {
		l.steps = l.Epochs * ((d.train.Info().Examples + l.Batch - 1) / l.Batch)
	}
	if l.RestartHalfway && l.checkpoint == "" {
		l.checkpoint = filepath.Join(scratch, "halfway.safetensors")
		if err := l.trainUntil(ctx, d, l.steps/2); err != nil {
			return err
		}
	}
	return l.trainUntil(ctx, d, l.steps)
}

// trainUntil trains up to the given step. It uses a new runtime, whose Close reports any leak.
func (l *Lesson) trainUntil(ctx context.Context, d *Data, until int) error {
	rt, err := ebb.New(ebb.WithBudget(l.budget * ebb.MiB))
	if err != nil {
		return err
	}
	s, net := rt.Scope(context.Background()), nn.New(rt, 1) // Ctrl-C lets the step finish
	model := l.Model(net, d)
	err = l.train(ctx, rt, s, net, model, d, until)
	if err == nil && until == l.steps {
		err = l.finish(s, net, model, d)
	}
	err = errors.Join(err, s.Close(), net.Close(), rt.Close())
	if err == nil && rt.Stats().Used != 0 {
		err = fmt.Errorf("%d bytes were leaked", rt.Stats().Used)
	}
	return err
}

// checkLosses fails unless the mean loss is lower in the last quarter of the steps than in the first.
// It skips the check if an earlier process ran some of the steps.
func (l *Lesson) checkLosses() error {
	var first, last float32
	quarter := len(l.losses) / 4
	for i := range quarter {
		first, last = first+l.losses[i]/float32(quarter), last+l.losses[len(l.losses)-1-i]/float32(quarter)
	}
	if len(l.losses) == l.steps && quarter > 0 && last >= first {
		return fmt.Errorf("the loss did not fall: it went from %.4f to %.4f", first, last)
	}
	return nil
}
