package main

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/sys/host"
)

func versionCommand(common *commonFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and which kernels this machine runs",
		Example: "  ebb version --json",
		Args:    cobra.NoArgs,
		RunE: reportAsFailure(func(c *cobra.Command, _ []string) error {
			isa, err := kernel.Choose()
			if err != nil {
				return err
			}
			_, noGPU := onGPU(0)
			v := map[string]any{"version": host.Version(), "go": runtime.Version(), "system": runtime.GOOS + "/" + runtime.GOARCH, "kernels": isa.Name, "cuda": noGPU == nil}
			return common.report(c, v, func(w io.Writer) {
				fmt.Fprintf(w, "ebb %s, %s, %s, %s kernels, %s CUDA\n", v["version"], v["go"], v["system"], isa.Name, map[bool]string{true: "with", false: "without"}[noGPU == nil])
			})
		}),
	}
}
