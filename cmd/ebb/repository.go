package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// A servedSource says where to load one model from.
type servedSource struct {
	name, source string
	version      int
}

// findServed returns the models that an argument stands for. That is one, unless it is a Triton
// repository: a folder laid out as NAME/VERSION/model.onnx.
func findServed(c *cobra.Command, arg string) ([]servedSource, error) {
	name, source := splitName(arg)
	if err := awaitMount(c, source); err != nil {
		return nil, err
	}
	plain := []servedSource{{name, source, 1}}
	entries, _ := os.ReadDir(source) // loading reports what is wrong
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "config.json" || filepath.Ext(e.Name()) == ".onnx" }) {
		return plain, nil
	}
	if model, found := latestVersion(name, source); found {
		return []servedSource{model}, nil
	}
	var models []servedSource
	for _, e := range entries {
		if e.Name()[0] == '.' {
			continue
		}
		folder := filepath.Join(source, e.Name())
		if model, found := latestVersion(e.Name(), folder); found {
			models = append(models, model)
		} else if _, err := os.Stat(filepath.Join(folder, "config.pbtxt")); err == nil {
			fmt.Fprintf(c.ErrOrStderr(), "%s is left out, since it has no VERSION/model.onnx\n", printable(folder))
		}
	}
	switch {
	case len(models) == 0:
		return plain, nil
	case len(models) == 1 && source != arg && models[0].name != name:
		// KServe passes its own name for the service, while Triton's clients use the folder's.
		return append(models, servedSource{name, models[0].source, models[0].version}), nil
	case len(models) > 1 && source != arg:
		fmt.Fprintf(c.ErrOrStderr(), "the name %q is not used, since %s has %d models, which keep their own names\n", name, printable(source), len(models))
	}
	return models, nil
}

// latestVersion finds the highest VERSION/model.onnx in a folder, which is what Triton serves by default.
func latestVersion(name, folder string) (latest servedSource, found bool) {
	entries, _ := os.ReadDir(folder)
	for _, e := range entries {
		version, err := strconv.Atoi(e.Name())
		file := filepath.Join(folder, e.Name(), "model.onnx")
		if _, missing := os.Stat(file); err == nil && missing == nil && version > latest.version && !strings.HasPrefix(e.Name(), "0") {
			latest, found = servedSource{name, file, version}, true
		}
	}
	return latest, found
}

// awaitMount waits for a path to appear, if KServe has said that it will do so only after the server starts.
func awaitMount(c *cobra.Command, path string) error {
	if os.Getenv("MODEL_INIT_MODE") != "async" || !filepath.IsAbs(path) {
		return nil
	}
	for first := true; ; first = false {
		info, err := os.Stat(path)
		if entries, _ := os.ReadDir(path); err == nil && !info.IsDir() || len(entries) > 0 {
			return nil
		}
		if first {
			fmt.Fprintf(c.ErrOrStderr(), "waiting for %s, since MODEL_INIT_MODE is async\n", printable(path))
		}
		select {
		case <-c.Context().Done():
			return fmt.Errorf("%s did not appear: %w", path, context.Cause(c.Context()))
		case <-time.After(time.Second / 4):
		}
	}
}
