package lesson

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

func (l *Lesson) train(ctx context.Context, rt *ebb.Runtime, s *ebb.Scope, net *nn.Net, model nn.Layer, d *Data, until int) error {
	loader, err := data.NewLoader(s, d.train, data.Config{Batch: l.Batch, Shuffle: true})
	if err != nil {
		return err
	}
	defer loader.Close()
	schedule := optim.Warmup(l.steps/20, optim.Cosine(l.steps-l.steps/20))
	optimizer, err := optim.New(rt, net.Parameters(), optim.Config{Method: optim.AdamW{}, Rate: l.Rate, Schedule: schedule, WeightDecay: 0.01})
	if err != nil {
		return err
	}
	defer optimizer.Close()
	state := checkpoint.Training{Weights: net.Tensors(), Optimizer: optimizer, Runtime: rt, Data: loader}
	if err := state.Load(l.checkpoint); err == nil {
		fmt.Println("resumed after step", optimizer.Steps())
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	log, err := openLog(l.log, rt)
	if err != nil {
		return err
	}
	defer log.close()

	objective := net.Objective(model, nn.CrossEntropy)
	for optimizer.Steps() < until {
		loss, err := step(s, optimizer, objective, loader)
		if err != nil {
			return err
		}
		done, stopped := optimizer.Steps(), ctx.Err() != nil
		l.losses = append(l.losses, loss)
		log.step(done, loss)
		if done%loader.Batches() != 0 && done < until && !stopped {
			continue
		}
		log.summary(float64(done) / float64(loader.Batches()))
		if l.checkpoint != "" {
			err = state.Save(l.checkpoint)
		}
		if err != nil || stopped {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	return nil
}

// step runs forward, backward and the update as one plan that fits the budget.
func step(s *ebb.Scope, optimizer *optim.Optimizer, objective *ebb.Program, loader *data.Loader) (float32, error) {
	batch, err := loader.Next()
	if err != nil {
		return 0, err
	}
	results, err := optimizer.Step(s, objective, batch...)
	if err != nil {
		return 0, err
	}
	loss, err := ebb.ToSlice[float32](results[0].Move())
	if err != nil {
		return 0, err
	}
	return loss[0], nil
}

// finish checks that the loss fell and calls After. It then tests the model and exports it.
func (l *Lesson) finish(s *ebb.Scope, net *nn.Net, model nn.Layer, d *Data) (err error) {
	err = l.checkLosses()
	if err == nil && l.After != nil {
		err = l.After(s)
	}
	if err != nil {
		return err
	}
	loader, err := data.NewLoader(s, d.test, data.Config{Batch: l.Batch})
	if err != nil {
		return err
	}
	defer loader.Close()
	var accuracy nn.Mean
	var batch, scores []*ebb.Tensor
	predictor := net.Predictor(model)
	for range loader.Batches() {
		batch, err = loader.Next()
		if err == nil {
			scores, err = predictor.Call(s, batch[0])
		}
		if err == nil {
			err = accuracy.Add(s, nn.Accuracy, scores[0].Move(), batch[1])
		}
		if err != nil {
			return err
		}
	}
	if l.output != "" {
		var file bytes.Buffer
		err = net.Export(&file, model, batch[0])
		if err == nil {
			err = os.WriteFile(l.output, file.Bytes(), 0o666)
		}
	}
	fmt.Printf("test accuracy %.3f\n", accuracy.Value())
	return err
}
