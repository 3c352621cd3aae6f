package training

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/heapcharge"
)

// summarize says what the job has read and what it is going to do.
func (t *training) summarize(leastBudget int64) *Result {
	m := t.model
	r := &Result{Summary: m.Summary, Frozen: m.FrozenNumbers, LeastBudget: leastBudget}
	for _, p := range m.Parameters {
		r.Trained += int64(tensor.Shape(p.Shape()).Len())
	}
	lines := append(slices.Clone(m.Summary.Lines),
		Line{"Trained", describeWeights(len(m.Parameters), r.Trained, m.TrainedNames)},
		Line{"Frozen", describeWeights(m.FrozenTensors, r.Frozen, m.FrozenNames)},
		Line{"Steps", t.describeSteps()})
	if t.from.exists() {
		lines = append(lines, Line{"Starts from", t.from.describe(m.FrozenTensors > 0)})
	}
	t.Summarized(append(lines, Line{"Least budget", t.describeBudget(r)}))
	return r
}

func describeWeights(tensors int, numbers int64, names string) string {
	text := fmt.Sprintf("%s numbers in %s", humanize.Comma(numbers), english.Plural(tensors, "weight", ""))
	switch {
	case tensors == 0:
		return "no weights"
	case names == "":
		return text
	}
	return text + ": " + names
}

func (t *training) describeSteps() string {
	text := fmt.Sprintf("%d, at %d in an epoch, on batches of %d", t.steps, t.stepsInEpoch, t.Batch)
	if t.accumulator != nil {
		text += fmt.Sprintf(", %d to a step", t.Accumulate)
	}
	if t.Warmup >= t.steps && t.Warmup > 0 {
		t.warnf("the warm-up of %d steps lasts for the whole run", t.Warmup)
	}
	return text
}

func (t *training) describeBudget(r *Result) string {
	_, momenta, squares := t.optimizer.State()
	state := int64(0)
	for _, x := range slices.Concat(momenta, squares) {
		state += int64(tensor.Bytes(x.DType(), tensor.Shape(x.Shape()).Len()))
	}
	parameters := report.Size(4 * r.Trained)
	text := fmt.Sprintf("%s (%d bytes), with %s of parameters", report.Size(r.LeastBudget), r.LeastBudget, parameters)
	if t.accumulator != nil {
		text += ", as much of accumulated gradients"
	}
	text += fmt.Sprintf(" and %s of optimizer state", report.Size(state))
	if bytes := heapcharge.Bytes(t.heapBytes()); bytes > 0 {
		text += fmt.Sprintf("; reading the examples takes %s more", report.Size(bytes))
	}
	return text
}
