package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// report prints a result as JSON if --json was given, and otherwise as text.
func (c *commonFlags) report(command *cobra.Command, result any, printText func(w io.Writer)) error {
	if c.json {
		return json.NewEncoder(command.OutOrStdout()).Encode(result)
	}
	var text strings.Builder
	printText(&text)
	_, err := io.WriteString(command.OutOrStdout(), printable(text.String()))
	return err
}

func size(bytes int64) string { return report.Size(bytes) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// An outputSummary is an output's name, type, shape and first few values.
type outputSummary struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Shape []int  `json:"shape"`
	First []any  `json:"first_values,omitempty"`

	values string
}

func (b outputSummary) String() string {
	return fmt.Sprintf("%q %s%v  %s", b.Name, b.Type, tensor.Shape(b.Shape), b.values)
}

func describe(model *ebb.Model, outputs ebb.Outputs) (summaries []outputSummary, err error) {
	for _, name := range feed.OutputNames(model.Outputs()) {
		if outputs[name] == nil {
			continue
		}
		err := feed.View(outputs[name], func(d *tensor.Dense) error {
			summaries = append(summaries, outputSummary{name, d.Type.String(), d.Shape, firstValuesForJSON(d), firstValues(d)})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return summaries, nil
}

func firstValues(d *tensor.Dense) string {
	n := min(d.Shape.Len(), maxValues)
	if d.Type == tensor.String && n > 0 {
		return fmt.Sprintf("%.60q …", box.OpenStrings(d.Data).At(0))
	}
	if box.IsMap(d.Type) && n > 0 {
		count, at := feed.MapsAsJSON(d.Data)
		first := at(0)
		if shown := fmt.Sprintf("%.200s", first); count == 1 && shown == first {
			return first
		}
		return fmt.Sprintf("%.200s …", first)
	}
	if !tensor.Convertible(d.Type) {
		return ""
	}
	head := &tensor.Dense{Type: d.Type, Shape: tensor.Shape{n}, Data: d.Data[:n*d.Type.Size()]}
	text := fmt.Sprint(tensor.Values[int64](head))
	if tensor.IsFloat(d.Type) || tensor.IsTinyFloat(d.Type) {
		text = fmt.Sprintf("%.5g", tensor.Values[float64](head))
	} else if d.Type == tensor.Uint64 {
		text = fmt.Sprint(tensor.As[uint64](head.Data))
	}
	text = strings.Trim(text, "[]")
	if n < d.Shape.Len() {
		text += " …"
	}
	return text
}
