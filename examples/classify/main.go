// Classify loads a saved model, such as one that a training example wrote with -o, and prints the
// class of a picture. With no flags it uses ebb's built-in model and a picture of a ring.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/demo"
)

var (
	modelFile = flag.String("model", "", "an ONNX file that takes [batch, channels, height, width] from 0 to 1")
	picture   = flag.String("data", "", "a picture file")
	classes   = flag.String("classes", "", "the names of the model's classes, with commas between")
)

func main() {
	flag.Parse()
	rt, err := ebb.New(ebb.WithBudget(256 * ebb.MiB))
	if err == nil {
		err = errors.Join(classify(context.Background(), rt), rt.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func load(ctx context.Context, rt *ebb.Runtime) (*ebb.Model, error) {
	if *modelFile == "" {
		*classes = strings.Join(demo.Classes, ",")
		return rt.LoadFS(ctx, demo.Files, demo.File)
	}
	return rt.Load(ctx, *modelFile)
}

func read(s *ebb.Scope, shape []int) (*ebb.Tensor, error) {
	if len(shape) != 4 {
		return nil, fmt.Errorf("the model takes shape %v, which is not a batch of pictures", shape)
	}
	if *picture == "" {
		x := s.Cast(ebb.FromSlice(s, demo.Picture(shape[2]), 1, shape[1], shape[2], shape[3]).Move(), ebb.Float32)
		return s.Div(x.Move(), ebb.Full[float32](s, 255).Move()), nil
	}
	f, err := os.Open(*picture)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	decoded, err := data.DecodePicture(f)
	if err != nil {
		return nil, err
	}
	return data.Pixels(s, decoded, shape[1], shape[2], shape[3]), nil
}

func classify(ctx context.Context, rt *ebb.Runtime) error {
	model, err := load(ctx, rt)
	if err != nil {
		return err
	}
	defer model.Close()
	s := rt.Scope(ctx)
	defer s.Close()
	x, err := read(s, model.Inputs()[0].Shape)
	if err != nil {
		return err
	}
	outputs, err := model.Call(s, x.Move())
	if err != nil {
		return err
	}
	scores, err := ebb.ToSlice[float32](outputs[0])
	if err != nil {
		return err
	}
	best := slices.Index(scores, slices.Max(scores))
	name := fmt.Sprint("class ", best)
	if names := strings.Split(*classes, ","); len(names) == len(scores) {
		name = names[best]
	}
	fmt.Printf("%s, with a score of %.3f\n", name, scores[best])
	return nil
}
