//go:build !mpi

package main

import (
	"strings"
	"testing"
)

func TestABuildWithoutMPIRefusesToTrainSeparateCopies(t *testing.T) {
	enterSchool(t)
	for _, name := range []string{"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "4")
			if status, _, stderr := ebbCommand(t, "train m.onnx --data d.npz"); status != failed || !strings.Contains(stderr, "-tags mpi") {
				t.Errorf("status %d: %s", status, stderr)
			}
			t.Setenv(name, "1")
			lossesOf(t, "m.onnx")
		})
	}
}
