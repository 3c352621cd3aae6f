package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/demo"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
)

func runBuiltIn(c *cobra.Command, common *commonFlags, files fileFlags) error {
	result, err := runDemo(c.Context(), common, files)
	if err != nil {
		return err
	}
	unlimited := *common // the comparison is not held to the budget
	unlimited.budget = 0
	keeping, err := runDemo(c.Context(), &unlimited, fileFlags{}, func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableEarlyRelease })
	if err != nil {
		return err
	}
	both := struct {
		*runResult
		WithoutRelease int64 `json:"peak_bytes_without_early_release"`
	}{result, keeping.Peak}
	return common.report(c, both, func(w io.Writer) {
		fmt.Fprintf(w, "No model given, so this is the built-in one: %s.\n", demo.Description)
		fmt.Fprintf(w, "Its results are the probabilities of %s.\n", strings.Join(demo.Classes, ", "))
		result.print(w)
		fmt.Fprintf(w, "Without early release the peak is %s, %.1f times as much.\n", size(keeping.Peak), float64(keeping.Peak)/float64(result.Peak))
	})
}

func runDemo(ctx context.Context, common *commonFlags, files fileFlags, options ...ebb.Option) (result *runResult, err error) {
	l, began := new(loaded), time.Now()
	l.rt, err = common.runtime(options...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.rt.Close()) }()
	l.model, err = l.rt.LoadFS(ctx, demo.Files, demo.File)
	if err != nil {
		return nil, err
	}
	l.took = time.Since(began)
	input := l.model.Inputs()[0]
	input.Shape[0] = 1
	if err := l.check(map[string]ebb.Spec{input.Name: {Shape: input.Shape}}, files); err != nil {
		return nil, err
	}
	s := l.rt.Scope(ctx)
	defer func() { err = errors.Join(err, s.Close()) }()
	pixels := s.Cast(ebb.FromSlice(s, demo.Picture(input.Shape[2]), input.Shape...).Move(), ebb.Float32)
	return l.runOnce(s, ebb.Inputs{input.Name: s.Div(pixels.Move(), ebb.Full[float32](s, 255).Move())}, files)
}
