package main

import (
	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
)

// withRanks calls train with the processes that run the command together, or with nil if this one is alone.
func withRanks(_ *cobra.Command, _ *commonFlags, train func(training.Group) error) error {
	return train(nil)
}
