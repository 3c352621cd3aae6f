package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/conform"
)

type checkResult struct {
	Passed []string `json:"passed"`
	Failed []string `json:"failed"`
}

func checkCommand(common *commonFlags) *cobra.Command {
	var tolerance conform.Tolerance
	command := &cobra.Command{
		Use:     "check DIR...",
		Short:   "Run folders in ONNX's test layout, or folders of them, and compare the results",
		Example: "  ebb check testdata/resnet50 --atol 1e-4",
		Args:    cobra.MinimumNArgs(1),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			result, err := checkAll(c, common, args, tolerance)
			if err != nil {
				return err
			}
			err = common.report(c, result, func(w io.Writer) { fmt.Fprintf(w, "%d passed, %d failed\n", len(result.Passed), len(result.Failed)) })
			if err == nil && len(result.Failed) > 0 {
				err = fmt.Errorf("%d of %d cases failed", len(result.Failed), len(result.Failed)+len(result.Passed))
			}
			return err
		}),
	}
	limit := func(to **float64) func(string) error {
		return func(text string) error {
			if x, err := strconv.ParseFloat(text, 64); err == nil && x >= 0 {
				*to = &x
				return nil
			}
			return errors.New("it should be a number, 0 or more")
		}
	}
	command.Flags().Func("rtol", "relative tolerance `X` (default: the case's data.json, or 1e-3)", limit(&tolerance.Relative))
	command.Flags().Func("atol", "absolute tolerance `X` (default: the case's data.json, or 1e-7)", limit(&tolerance.Absolute))
	return command
}

func checkAll(c *cobra.Command, common *commonFlags, roots []string, tolerance conform.Tolerance) (result checkResult, err error) {
	var cases []string
	for _, root := range roots {
		found, err := conform.Find(root)
		if err != nil {
			return result, err
		}
		cases = append(cases, found...)
	}
	rt, err := common.runtime()
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	result = checkResult{[]string{}, []string{}}
	for _, dir := range cases {
		full, _ := filepath.Abs(dir) // so that "." gets its folder's name
		name := filepath.Base(full)
		switch err := conform.Run(c.Context(), rt, ebb.FromStrings, dir, tolerance); {
		case c.Context().Err() != nil:
			return result, context.Cause(c.Context())
		case err != nil:
			result.Failed = append(result.Failed, name)
			fmt.Fprintln(c.ErrOrStderr(), printable(fmt.Sprintf("FAIL %s: %v", name, err)))
		default:
			result.Passed = append(result.Passed, name)
		}
	}
	return result, nil
}
