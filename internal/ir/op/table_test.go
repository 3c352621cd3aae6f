package op_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var (
	update = flag.Bool("update", false, "write docs/operators.md again")
	tries  = flag.Int("tries", 150, "random nodes for each operator")
)

func TestTheManualListsTheTable(t *testing.T) {
	const file, heading = "../../../docs/operators.md", "## The table\n\n"
	old := string(ebbtest.Must(os.ReadFile(file)))
	text, _, _ := strings.Cut(old, heading)
	text += heading + "`go test ./internal/ir/op -update` writes this from ebb's own table.\n\n| Operator | Attributes |\n|---|---|\n"
	for _, name := range op.Names() {
		var attrs []string
		for spec := range strings.FieldsSeq(op.Lookup(name).Attrs) {
			if attr, _, _ := strings.Cut(spec, ":"); attr != "flatten" {
				attrs = append(attrs, attr)
			}
		}
		text += fmt.Sprintf("| %s | %s |\n", name, strings.Join(attrs, ", "))
	}
	if *update {
		ebbtest.Write(t, file, text)
	} else if text != old {
		t.Error("docs/operators.md is out of date: run go test ./internal/ir/op -update")
	}
}

// A scrambler makes random nodes. Most are invalid, and some are valid enough to run.
type scrambler struct{ *rand.Rand }

func pick[T any](r scrambler, options ...T) T { return options[r.IntN(len(options))] }

func (r scrambler) number() int {
	return pick(r, 1, 1, 1, 2, 2, 2, 0, 0, -1, 3, 4, -3, 8, 1<<40, math.MinInt, math.MaxInt)
}

func (r scrambler) attribute(kind byte) any {
	list := make([]int, r.IntN(5))
	for i := range list {
		list[i] = r.number()
	}
	return map[byte]any{
		'i': r.number(), 'f': pick[float32](r, 0, 0.5, 1, -1, float32(math.NaN())), 'I': list, 'F': []float32{1, 2}, 'S': []string{"a", "Tanh"},
		's': pick(r, "", "LEFT", "TF", "add", "max", "cubic", "nearest", "reflect", "SAME_UPPER", "ij,jk", "...ii->...", "i...,j->j", "circular", "reflection"),
	}[kind]
}

func (r scrambler) operand(like *tensor.Dense) *tensor.Dense {
	shape := make(tensor.Shape, pick(r, 0, 1, 1, 2, 2, 3, 4, 4, 5))
	for i := range shape {
		shape[i] = pick(r, 1, 1, 2, 2, 2, 3, 4, 0)
	}
	t := pick(r, tensor.Float32, tensor.Float32, tensor.Float32, tensor.Int64, tensor.Int64, tensor.Uint8, tensor.FromCode(1+r.Int64N(int64(tensor.Int2))))
	if like != nil && !tensor.IsBoxed(like.Type) {
		t, shape = pick(r, t, like.Type), pick(r, shape, like.Shape)
	}
	numbers := make([]int64, shape.Len())
	for i := range numbers {
		numbers[i] = int64(r.number())
	}
	switch {
	case t == tensor.String || r.IntN(30) == 0:
		return box.NewStrings(shape, slices.Repeat([]string{"1 b"}, shape.Len())...)
	case r.IntN(20) == 0:
		return box.NewSequence(tensor.Of(shape, numbers...), tensor.Of(shape, numbers...))
	case !tensor.Convertible(t):
		return tensor.NewDense(t, shape)
	}
	return tensor.Of(shape, numbers...).To(t)
}

func TestNoNodeMakesEbbPanic(t *testing.T) {
	rt, _ := ebbtest.Open(t, 4*ebb.MiB, ebb.WithWait(0))
	for _, name := range op.Names() {
		def := op.Lookup(name)
		for seed := range *tries {
			r, g := scrambler{rand.New(rand.NewPCG(uint64(seed), 1))}, new(graph.Graph)
			var attrs graph.Attrs
			for spec := range strings.FieldsSeq(def.Attrs) {
				attr, kind, _ := strings.Cut(spec, ":")
				if v := r.attribute(kind[0]); v != nil && (strings.HasSuffix(kind, "!") || r.IntN(5) == 0) {
					attrs = attrs.With(attr, v)
				}
			}
			inputs := make([]*graph.Value, max(def.In[0], r.IntN(min(def.In[1], 12)+1)))
			var last *tensor.Dense
			for i := range inputs {
				last = r.operand(last)
				if i < def.In[0] || r.IntN(4) > 0 {
					inputs[i] = graph.Const("", last)
				}
				if last.Type == tensor.Sequence {
					inputs[i] = g.Add("SequenceConstruct", nil, op.Ints(1, 2), op.Ints(3))
				}
			}
			g.Outputs = graphtest.AddNode(g, name, attrs, max(def.Out[0], r.IntN(min(def.Out[1], 4)+1)), inputs...)
			if err := tryModel(t, rt, g); err != nil && strings.Contains(err.Error(), "panic") {
				t.Errorf("%s, seed %d: %v\n%v", name, seed, err, g)
				break
			}
		}
	}
}

func tryModel(t *testing.T, rt *ebb.Runtime, g *graph.Graph) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	model, err := rt.LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
	if err != nil {
		return err
	}
	s := rt.Scope(t.Context())
	_, err = model.Run(s, nil)
	return errors.Join(err, s.Close(), model.Close())
}
