package generate

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/pages"
)

const (
	// A step of this many rows for each thread reads a prompt at nearly full speed. More would keep the
	// running answers waiting for longer.
	rowsPerThread        = 64
	ampleRows, limitRows = 128, 512
	// A step's working memory may take one part in workingShare of the budget that the weights leave,
	// or one in twice that many of the whole budget if they are streamed.
	workingShare = 4
	// While weights are streamed, the pages of a crowd get one part in pagesShare, and the head one in headShare of the rest.
	pagesShare, headShare = 4, 8
	// Below this the head needs so many tiles that its plans take more of Go's heap than they save of the budget.
	ampleHeadBytes = 4 << 20
)

// A stepSize is the most rows of a step, and the most rows of logits that exist at once.
type stepSize struct{ rows, logitRows int }

var smallestStep = stepSize{rows: 8, logitRows: 1}

// A budget says how a runtime's memory is divided between a model's weights, its steps and its pages.
type budget struct {
	capacity int64
	// usable is what the tables and the graph leave of the capacity.
	usable int64
	// slack is the part of that which a server keeps for Go's heap. Only a sequence that needs it takes it.
	slack int64
	step  stepSize
	// A step needs weights and working bytes to run at full speed. Its cached plans take plans.
	weights, working, plans int64
}

// residentRoom returns how many bytes of pages fit beside all the weights.
func (b *budget) residentRoom() int64 { return b.usable - b.slack - b.weights - b.working }

// crowdRoom returns how much of that a crowd and the cache may fill, without pushing out the plans of their steps.
func (b *budget) crowdRoom() int64 {
	return b.residentRoom() - min(max(b.plans-b.slack, 0), b.residentRoom()/workingShare)
}

// limits returns the limits of the plans of the body and the head, beside that many bytes of pages.
// The two halves run in turn, so each must leave the weights of the other alone.
func (b *budget) limits(pageBytes int64) (body, head int64) {
	if pageBytes <= b.residentRoom() {
		return 0, 0
	}
	left := max(b.usable-b.slack-pageBytes, 1)
	return left, max(left/headShare, min(b.usable-pageBytes, ampleHeadBytes), 1)
}

// A planner answers questions about the memory of a model's steps.
type planner struct {
	*Model
	body, head half
	// These are kept once they are known. Callers who ask at once share the work through the plan cache.
	own      atomic.Pointer[budget]
	smallest atomic.Int64
}

func (p *planner) planBody(ctx context.Context, size stepSize, limit, capacity int64) (*plan.Plan, error) {
	return p.plan(ctx, p.body, bodyInputs(size.rows, size.rows), limit, capacity)
}

func (p *planner) planHead(ctx context.Context, size stepSize, limit, capacity int64) (*plan.Plan, error) {
	in := &stepInputs{states: make([]float32, size.logitRows*p.Config.Hidden), headAdapters: make([]int32, size.logitRows)}
	return p.plan(ctx, p.head, in, limit, capacity)
}

// planStep returns the plans of both halves of a step, as in [Model.plan].
func (p *planner) planStep(ctx context.Context, size stepSize, bodyLimit, headLimit, capacity int64) (body, head *plan.Plan, err error) {
	body, err = p.planBody(ctx, size, bodyLimit, capacity)
	if err != nil {
		return nil, nil, err
	}
	head, err = p.planHead(ctx, size, headLimit, capacity)
	return body, head, err
}

// statesBytes returns the size of the body's result, which the head's runs have to fit beside.
func (p *planner) statesBytes(size stepSize) int64 {
	return pages.Round(int64(4 * size.rows * p.Config.Hidden))
}

func (p *planner) fixedBytes() int64 {
	return p.TableBytes + p.Program.Runtime().HeapCharge(p.body.Program, exec.Terms{})
}

// ownBudget returns the budget of the model's runtime.
func (p *planner) ownBudget(ctx context.Context) (*budget, error) {
	if b := p.own.Load(); b != nil {
		return b, nil
	}
	b, err := p.divide(ctx, p.Program.Runtime().Capacity())
	if err == nil {
		p.own.Store(b)
	}
	return b, err
}

// divide chooses the largest step that leaves most of a budget to weights and pages.
func (p *planner) divide(ctx context.Context, capacity int64) (*budget, error) {
	rt := p.Program.Runtime()
	b := &budget{capacity: capacity, usable: capacity - p.fixedBytes(), slack: rt.Config.Slack}
	rows := min(max(rowsPerThread*rt.Config.Threads, ampleRows), limitRows)
	b.step = stepSize{rows: 1 << (bits.Len(uint(rows)) - 1), logitRows: fewWanted}
	for {
		body, head, err := p.planStep(ctx, b.step, 0, 0, 0)
		if err != nil {
			return nil, err
		}
		headNeed := head.Need + p.statesBytes(b.step)
		b.weights, b.working = weightBytes(body, head), max(body.Need, headNeed)
		b.plans = rt.Plans.ChargeFor(int64(slices.Index(stepRows, b.step.rows)+1) * (body.Bytes() + head.Bytes()))
		share := b.usable / (2 * workingShare)
		if left := b.usable - b.slack - b.weights; left > workingShare*p.pageBytes(1, 1) {
			share = left / workingShare
		}
		switch {
		case headNeed > share && b.step.logitRows > smallestStep.logitRows:
			b.step.logitRows /= 2
		case body.Need > share && b.step.rows > smallestStep.rows:
			b.step.rows /= 2
		default:
			return b, nil
		}
	}
}

// weightBytes returns the size of the resident weights of some plans, which may share them.
func weightBytes(plans ...*plan.Plan) (bytes int64) {
	seen := map[plan.WeightKey]bool{}
	for _, p := range plans {
		for _, w := range p.Weights {
			if !seen[w.WeightKey] {
				bytes += pages.Round(int64(w.Bytes()))
			}
			seen[w.WeightKey] = true
		}
	}
	return bytes
}

// smallestStepBytes returns the least that a step can run in. Finding that takes more plans, so it is asked only
// once the weights no longer fit.
func (p *planner) smallestStepBytes(ctx context.Context) (int64, error) {
	if bytes := p.smallest.Load(); bytes > 0 {
		return bytes, nil
	}
	body, err := p.planBody(ctx, smallestStep, 0, 1)
	if err != nil {
		return 0, err
	}
	states := p.statesBytes(smallestStep)
	head, err := p.planHead(ctx, smallestStep, 0, body.Total()-states)
	if err != nil {
		return 0, err
	}
	p.smallest.Store(max(body.Total(), head.Total()+states))
	return p.smallest.Load(), nil
}

// pageBytes returns the most that the pages of a sequence of that many tokens take, in steps of that many rows.
func (m *Model) pageBytes(tokens, rows int) (bytes int64) {
	pagesFor := func(tokens int) int { return (tokens + pageTokens - 1) / pageTokens }
	for _, g := range m.Groups {
		count := pagesFor(tokens)
		if g.Window > 0 {
			count = min(count, pagesFor(g.Window-1)+1+pagesFor(rows))
		}
		bytes += int64(count) * pages.Round(int64(g.Bytes))
	}
	return bytes
}

// tokensIn returns the length of the longest sequence whose pages fit in some bytes.
func (m *Model) tokensIn(bytes int64, rows int) int {
	return sort.Search(m.Config.Positions, func(n int) bool { return m.pageBytes(n+1, rows) > bytes })
}

// holds reports whether a budget holds a sequence of that many tokens. If it does not, most is how many it holds.
func (p *planner) holds(ctx context.Context, b *budget, tokens int) (fits bool, most int, err error) {
	if p.pageBytes(tokens, b.step.rows) <= b.residentRoom() {
		return true, 0, nil
	}
	smallest, err := p.smallestStepBytes(ctx)
	most = p.tokensIn(b.usable-smallest, smallestStep.rows)
	return tokens <= most, most, err
}

// Plan says what a budget holds. Its fields are described where package text exports them.
type Plan struct {
	Budget, MinBudget                     int64
	ContextLength                         int
	MaxTokens, ResidentTokens             int
	CacheTokens                           int64
	WeightBytes, TableBytes, WorkingBytes int64
	TokenBytes, StreamedBytes             int64
}

// Plan returns what a budget of that many bytes would hold, or the runtime's if that is 0.
func (p *planner) Plan(ctx context.Context, budgetBytes int64) (*Plan, error) {
	b, err := p.ownBudget(ctx)
	if budgetBytes > 0 {
		b, err = p.divide(ctx, budgetBytes&^(pages.Size-1))
	}
	if err != nil {
		return nil, err
	}
	smallest, err := p.smallestStepBytes(ctx)
	if err != nil {
		return nil, err
	}
	r := &Plan{
		Budget: cmp.Or(budgetBytes, p.Program.Runtime().Config.Budget), MinBudget: p.fixedBytes() + smallest + p.pageBytes(1, 1), ContextLength: p.Config.Positions,
		MaxTokens: p.tokensIn(b.usable-smallest, smallestStep.rows), ResidentTokens: p.tokensIn(b.residentRoom(), b.step.rows),
		WeightBytes: b.weights, TableBytes: p.fixedBytes(), WorkingBytes: b.working, TokenBytes: p.pageBytes(1, 1) / pageTokens,
	}
	r.CacheTokens = max(b.residentRoom(), 0) / p.pageBytes(1, 1) * pageTokens
	if r.MaxTokens > 0 {
		r.StreamedBytes, err = p.streamedBytes(ctx, b)
	}
	return r, err
}

// Streaming returns the size of the weights, and how much of them each token of a short answer reads from the file
// within the runtime's budget.
func (p *planner) Streaming(ctx context.Context) (weights, streamed int64, err error) {
	b, err := p.ownBudget(ctx)
	if err != nil {
		return 0, 0, err
	}
	streamed, err = p.streamedBytes(ctx, b)
	return b.weights, streamed, err
}

func (p *planner) streamedBytes(ctx context.Context, b *budget) (int64, error) {
	if p.pageBytes(1, 1) <= b.residentRoom() {
		return 0, nil
	}
	bodyLimit, headLimit := b.limits(max(min(p.pageBytes(horizon, b.step.rows), b.usable/pagesShare), p.pageBytes(1, 1)))
	body, head, err := p.planStep(ctx, stepSize{1, 1}, bodyLimit, headLimit, b.capacity)
	if err != nil {
		return 0, err
	}
	return body.Tradeoffs.Streamed + head.Tradeoffs.Streamed, nil
}
