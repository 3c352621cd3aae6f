// Package report shows people where a plan's memory goes.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/plan"
)

const maxListed = 8

// Report is a plan, with the model and the budget that it was made for.
type Report struct {
	Model          string
	Budget, Inputs int64
	// Heap is what is charged for large graphs and for planning them, on Go's heap.
	Heap int64
	// Parameters and State, which is the optimizer's, are the parts of Inputs that a step of training updates.
	Parameters, State int64
	Plan              *plan.Plan
}

// Peak returns the most that a run holds at once.
func (r *Report) Peak() int64 { return r.Inputs + r.Heap + r.Plan.Total() }

// KnownPeak is Peak with the weights that follow a size which depends on data.
func (r *Report) KnownPeak() int64 { return r.Inputs + r.Heap + r.Plan.KnownPeak() }

func (r *Report) otherInputs() int64 { return max(r.Inputs-r.Parameters-r.State, 0) }

// Size writes bytes in a binary unit.
func Size(bytes int64) string {
	value, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", value, units[0])
}

// Text is the report for a terminal.
func (r *Report) Text() string {
	var text strings.Builder
	p := r.Plan
	line := func(bytes int64, format string, args ...any) {
		fmt.Fprintf(&text, "%12s  %s\n", Size(bytes), fmt.Sprintf(format, args...))
	}
	atLeast := ""
	if p.Dynamic {
		atLeast = "at least "
	}
	fmt.Fprintf(&text, "Peak: %s%s of a budget of %s\n", atLeast, Size(r.KnownPeak()), Size(r.Budget))
	line(p.WeightBytes+p.CallWeightBytes, "resident weights")
	values := "activations and outputs"
	if r.Parameters > 0 {
		line(r.Inputs, "parameters, their state and inputs (%s of parameters, and %s of optimizer state)", Size(r.Parameters), Size(r.State))
		values = "activations and gradients"
	} else {
		line(r.Inputs, "inputs")
	}
	line(p.Need-p.Scratch, "%s (an arena of %s, of which at most %s are in use at once)", values, Size(p.Arena), Size(p.Live))
	line(p.Scratch, "scratch")
	if r.Heap > 0 {
		line(r.Heap, "the graph and its plan")
	}
	if p.Dynamic {
		text.WriteString("Some sizes depend on the data, so this peak is a lower bound. A run needs memory for those too.\n")
	}
	if at := p.Peak(); at >= 0 {
		fmt.Fprintf(&text, "Alive at the peak, in %s%s:\n", p.Work()[at].Label(), r.passOf(at))
		alive := slices.DeleteFunc(slices.Clone(p.Values), func(v plan.Value) bool { return v.First > at || v.Last < at })
		slices.SortStableFunc(alive, func(a, b plan.Value) int { return cmp.Compare(b.Size, a.Size) })
		rest := int64(0)
		for i, v := range alive {
			if i < maxListed {
				line(v.Size, "%s", describe(v))
			} else {
				rest += v.Size
			}
		}
		if rest > 0 {
			line(rest, "%d smaller ones", len(alive)-maxListed)
		}
	}
	if names := p.OnHost(); names != nil {
		fmt.Fprintf(&text, "These have no GPU kernel for their operands, and run on the CPU: %s.\n", strings.Join(names, ", "))
	}
	r.writeTradeoffs(&text)
	return text.String()
}

// MinBudgetText is the sentence that gives the smallest budget for a run. It is a lower bound unless the plan is exact.
func MinBudgetText(minBudget int64, exact bool) string {
	atLeast := ""
	if !exact {
		atLeast = "at least "
	}
	return fmt.Sprintf("The minimum budget is %s%s (%d bytes).\n", atLeast, Size(minBudget), minBudget)
}

// passOf says which pass a step of the plan's work belongs to, if the plan is for training.
func (r *Report) passOf(step int) string {
	switch {
	case r.Parameters == 0:
		return ""
	case step < r.Plan.BackwardStart():
		return ", in the forward pass"
	}
	return ", in the backward pass"
}

func describe(v plan.Value) string {
	switch {
	case v.Gradient:
		return fmt.Sprintf("the gradient of %q", v.Name)
	case v.Weight:
		return fmt.Sprintf("streamed weight %q", v.Name)
	case v.Name == "":
		return "a value inside an operator"
	}
	return fmt.Sprintf("%q", v.Name)
}

func (r *Report) writeTradeoffs(text *strings.Builder) {
	t := r.Plan.Tradeoffs
	if !t.Reordered && t.Recomputed == 0 && t.Streamed == 0 && t.Tiled == nil {
		text.WriteString("The model fits the budget without trading time for memory.\n")
		return
	}
	fmt.Fprintf(text, "To save memory, at an estimated %.2f times the time, it:\n", t.Slowdown)
	if t.Reordered {
		text.WriteString("  runs independent branches in another order\n")
	}
	if t.Recomputed > 0 {
		fmt.Fprintf(text, "  recomputes %d forward operators in the backward pass\n", t.Recomputed)
	}
	if t.Streamed > 0 {
		fmt.Fprintf(text, "  reads %s of streamed weights from the file in each run\n", Size(t.Streamed))
	}
	for i, c := range t.Tiled {
		switch {
		case i == maxListed:
			fmt.Fprintf(text, "  and tiles %d more chains\n", len(t.Tiled)-i)
			return
		case c.Nodes == 1:
			fmt.Fprintf(text, "  runs %s in %d tiles along axis %d\n", c.Ends[1], c.Tiles, c.Axis)
		default:
			fmt.Fprintf(text, "  runs %d operators in %d tiles along axis %d, from %s to %s\n", c.Nodes, c.Tiles, c.Axis, c.Ends[0], c.Ends[1])
		}
	}
}
