package main

import (
	"fmt"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/labels"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// topClasses returns the best classes of the first output that has one score per name.
// If there is no such output, it says why the first one does not qualify.
func topClasses(model *ebb.Model, outputs ebb.Outputs, names []string, count int) (classes []labels.Class, firstErr error) {
	const maxClasses = 1 << 20
	for _, name := range feed.OutputNames(model.Outputs()) {
		if outputs[name] == nil {
			continue
		}
		err := feed.View(outputs[name], func(d *tensor.Dense) (err error) {
			if !tensor.IsFloat(d.Type) || d.Shape.Len() > maxClasses {
				return fmt.Errorf("it has no scores for %d labels", len(names))
			}
			classes, err = labels.Top(names, tensor.Values[float64](d), count)
			return err
		})
		if err == nil {
			return classes, nil
		}
		if firstErr == nil {
			firstErr = fmt.Errorf("output %q is %v: %w", name, outputs[name], err)
		}
	}
	return nil, firstErr
}
