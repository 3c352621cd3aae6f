package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/inspect"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func infoCommand(common *commonFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "info MODEL",
		Short:   "List a model's inputs, outputs, operators and weights, and anything that ebb lacks",
		Example: "  ebb info model.onnx",
		Args:    cobra.ExactArgs(1),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			file, err := common.fetchONNX(c, args[0])
			if err != nil {
				return err
			}
			s, err := inspect.File(file)
			if err != nil {
				return err
			}
			return common.report(c, s, func(w io.Writer) { printSummary(w, s) })
		}),
	}
}

func printSummary(w io.Writer, s *inspect.Summary) {
	printPorts := func(heading string, ports []inspect.Port) {
		fmt.Fprintln(w, heading)
		for _, p := range ports {
			fmt.Fprintln(w, " ", p.Text)
		}
	}
	printPorts("Inputs:", s.Inputs)
	if len(s.Defaults) > 0 {
		printPorts("Inputs with a default value:", s.Defaults)
	}
	printPorts("Outputs:", s.Outputs)
	if lines := s.Metadata.Lines(); lines != nil {
		fmt.Fprintf(w, "Metadata:\n  %s\n", strings.Join(lines, "\n  "))
	}
	fmt.Fprintf(w, "Operators, at opset %d:\n", s.Opset)
	for _, name := range slices.Sorted(maps.Keys(s.Operators)) {
		fmt.Fprintf(w, "%8d  %s\n", s.Operators[name], strings.Trim(strconv.Quote(name), `"`))
	}
	fmt.Fprintln(w, "Weights:")
	for _, t := range slices.Sorted(maps.Keys(s.WeightBytes)) {
		fmt.Fprintf(w, "%12s  of %s\n", size(s.WeightBytes[t]), t)
	}
	fmt.Fprintln(w, "The largest:")
	for _, weight := range s.Largest {
		fmt.Fprintf(w, "%12s  %q %v\n", size(weight.Bytes), weight.Name, tensor.Shape(weight.Shape))
	}
	fmt.Fprintln(w, "All weights, with the layers that read them:")
	for _, weight := range s.Weights {
		fmt.Fprintf(w, "%12s  %q %s%v  %s\n", size(weight.Bytes), weight.Name, weight.Type, tensor.Shape(weight.Shape), weight.Use())
	}
	for _, problem := range s.Unsupported {
		fmt.Fprintln(w, "Unsupported:", problem)
	}
	if len(s.Unsupported) == 0 {
		fmt.Fprintln(w, "ebb has all its operators.")
	}
}
