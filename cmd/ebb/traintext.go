package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
)

// trainTextFlags are the train command's flags for text classifiers and LoRA.
type trainTextFlags struct{}

func (t *trainTextFlags) register(*pflag.FlagSet) {}

// task returns the task of training a text model, or nil if the model is an ONNX file.
func (t *trainTextFlags) task(*cobra.Command, *commonFlags, string, *traindata.Flags) (training.Task, error) {
	return nil, nil
}
