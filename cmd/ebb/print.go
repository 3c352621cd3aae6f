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

// report prints a result as JSON, or else for people.
func (c *commonFlags) report(command *cobra.Command, result any, forPeople func(w io.Writer)) error {
	if c.json {
		return json.NewEncoder(command.OutOrStdout()).Encode(result)
	}
	var text strings.Builder
	forPeople(&text)
	_, err := io.WriteString(command.OutOrStdout(), printable(text.String()))
	return err
}

func size(bytes int64) string { return report.Size(bytes) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// A brief describes an output.
type brief struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Shape []int  `json:"shape"`

	values string
}

func (b brief) String() string {
	return fmt.Sprintf("%q %s%v  %s", b.Name, b.Type, tensor.Shape(b.Shape), b.values)
}

func describe(model *ebb.Model, outputs ebb.Outputs) (briefs []brief, err error) {
	for _, name := range feed.OutputNames(model.Outputs()) {
		if outputs[name] == nil {
			continue
		}
		err := feed.View(outputs[name], func(d *tensor.Dense) error {
			briefs = append(briefs, brief{name, d.Type.String(), d.Shape, firstValues(d)})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return briefs, nil
}

func firstValues(d *tensor.Dense) string {
	const most = 6
	n := min(d.Shape.Len(), most)
	if d.Type == tensor.String && n > 0 {
		return fmt.Sprintf("%.60q …", box.OpenStrings(d.Data).At(0))
	}
	if !tensor.Convertible(d.Type) {
		return ""
	}
	head := &tensor.Dense{Type: d.Type, Shape: tensor.Shape{n}, Data: d.Data[:n*d.Type.Size()]}
	text := fmt.Sprint(tensor.Values[int64](head))
	if tensor.IsFloat(d.Type) || tensor.IsTinyFloat(d.Type) {
		text = fmt.Sprintf("%.5g", tensor.Values[float64](head))
	}
	if text = strings.Trim(text, "[]"); n < d.Shape.Len() {
		text += " …"
	}
	return text
}
