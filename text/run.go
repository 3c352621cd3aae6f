package text

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

const (
	// A product is at full speed once each thread has about this many rows for each weight that it reads.
	// More would only take memory, and keep other callers waiting.
	rowsPerThread              = 256
	minBatchRows, maxBatchRows = 64, 2048
	// Reading the weights once takes about as long as computing this many rows.
	weightCostInRows = 12
)

func (m *Model) plan(ctx context.Context, rows int, capacity int64) (*report.Report, error) {
	specs := map[string]*program.Spec{}
	for name, length := range m.encoder.Lengths(rows) {
		specs[name] = &program.Spec{Shape: []int{length}}
	}
	return m.program.Plan(ctx, specs, capacity)
}

// batchSize implements backend. Only the batcher's worker calls it.
func (m *Model) batchSize(ctx context.Context, waiting int) (texts, tokens int) {
	if m.encoder.Alone {
		return 1, 0
	}
	if m.batchRows == 0 && waiting > minBatchRows { // a few short texts are not worth the planning
		m.batchRows = m.fastestRows(ctx)
	}
	rows := cmp.Or(m.batchRows, minBatchRows)
	return m.encoder.Lengths(rows)["skipped"], rows
}

// fastestRows returns the size of batch that takes the least time for each token within the budget, or 0 if planning
// was cancelled. In a tight budget that may be a smaller batch, which leaves memory for the weights, or a larger
// one, which streams them less often.
func (m *Model) fastestRows(ctx context.Context) int {
	rt := m.program.Runtime()
	capacity := rt.Capacity() - m.tableBytes.Load()
	ample := min(m.encoder.Rows(1, rowsPerThread*rt.Config.Threads), maxBatchRows)
	best, bestCost := minBatchRows, 0.0
	for _, rows := range []int{ample, ample / 2, ample * 2, ample / 4, ample * 4} {
		if rows < minBatchRows || rows > maxBatchRows {
			continue
		}
		r, err := m.plan(ctx, rows, capacity)
		if ctx.Err() != nil {
			return 0
		}
		if err != nil || r.Inputs+r.Plan.Total() > capacity { // a run will report the error
			continue
		}
		slowdown := r.Plan.Tradeoffs.Slowdown
		if cost := slowdown * (1 + weightCostInRows/float64(rows)); bestCost == 0 || cost < bestCost {
			best, bestCost = rows, cost
		}
		if slowdown < 1.02 && best == rows {
			break
		}
	}
	return best
}

// inputs copies a packed batch into a scope.
func (m *Model) inputs(s *run.Scope, packed map[string][]int32) (map[string]*run.Tensor, error) {
	var sizes []int64
	for _, elements := range packed {
		sizes = append(sizes, int64(len(tensor.Raw(elements))))
	}
	// The tables belong to no scope, so admission cannot tell that waiting for their memory is in vain.
	rt := m.program.Runtime()
	if need := m.tableBytes.Load() + pages.Footprint(sizes...); need > rt.Capacity() {
		return nil, fmt.Errorf("%s: %w", m.name, &mem.Error{Kind: mem.ErrTooLarge, Need: need, Stats: rt.Pool.Stats()})
	}
	inputs := map[string]*run.Tensor{}
	for name, elements := range packed {
		inputs[name] = s.FromBytes(name, tensor.Int32, []int{len(elements)}, tensor.Raw(elements))
		if err := inputs[name].Err(); err != nil { // or each of the others would wait for the whole limit too
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return inputs, nil
}

// runBatch implements backend.
func (m *Model) runBatch(ctx context.Context, parts []*part) (err error) {
	texts, tokens := make([]arch.Text, len(parts)), 0
	for i, p := range parts {
		texts[i] = p.Text
		tokens += len(p.IDs)
	}
	s := m.program.Runtime().BatchScope(ctx)
	defer func() { err = cmp.Or(err, s.Close()) }()
	inputs, err := m.inputs(s, m.encoder.Pack(texts, m.encoder.Rows(len(texts), tokens)))
	if err != nil {
		return err
	}
	outputs, err := m.program.Run(s, inputs)
	if err != nil {
		return err
	}
	return outputs[0].ViewBytes(func(data []byte) error {
		rows := tensor.As[float32](data)
		for _, p := range parts {
			count := m.encoder.Width
			if m.kind == Tagger {
				count *= len(p.IDs)
			}
			if count > len(rows) {
				return fmt.Errorf("%s gave %d numbers for a text, where %d were expected", m.name, len(rows), count)
			}
			p.result, rows = slices.Clone(rows[:count]), rows[count:]
		}
		return nil
	})
}
