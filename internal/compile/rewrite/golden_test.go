package rewrite_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/golden"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// TestGolden runs the cases in testdata. The input of a case is a graph in the form of graphtest.Parse.
//
// The command is the name of a pass, or one of Specialise, Fuse, SpecialiseForTraining and Lower. The graph goes
// through everything up to and including that step, and the output is the graph that results.
// It is "unchanged" if the named pass made no difference. The arguments are:
//
//	opset=N      the graph is written in an older opset
//	tolerance=X  the error that is allowed, relative to the largest result
//	bfloat16     the user has asked for that precision
//	run          also run the graph as a model, and list the kernels that ran
//
// The rewritten graph must compute what the input does. An input that cannot be computed as it
// stands is followed by the line "same as" and a graph that can.
func TestGolden(t *testing.T) {
	golden.Run(t, "testdata/*.txt", func(t *testing.T, c golden.Case) string {
		source, equivalent, _ := strings.Cut(c.Input, "\nsame as\n")
		opset := ebbtest.Must(strconv.Atoi(cmp.Or(c.Args["opset"], "21")))
		after, err := rewriteUpTo(c, parse(t, source, opset), true)
		if err != nil {
			return "error: " + err.Error()
		}

		plain := parse(t, cmp.Or(equivalent, source), 21)
		ebbtest.Check(t, rewrite.Check(plain))
		inputs := graphtest.RandomInputs(plain)
		want, err := graphtest.Reference(plain, inputs)
		ebbtest.Check(t, err)
		expectClose(t, c, compute(t, after, inputs), want)

		output := format(after)
		if isPass(c.Command) {
			before, err := rewriteUpTo(c, parse(t, source, opset), false)
			ebbtest.Check(t, err)
			if format(before) == output {
				output = "unchanged\n"
			}
		}
		if _, run := c.Args["run"]; run {
			got, kernels := runAsModel(t, parse(t, source, opset), inputs)
			expectClose(t, c, got, want)
			output += "kernels: " + strings.Join(kernels, " ")
		}
		return output
	})
}

func TestEachPassHasACaseWhereItAppliesAndOneWhereItMustNot(t *testing.T) {
	var all []byte
	for _, file := range ebbtest.Must(filepath.Glob("testdata/*.txt")) {
		all = append(append(all, ebbtest.Must(os.ReadFile(file))...), '\n')
	}
	for _, name := range slices.Concat(rewrite.LoadPassNames(), rewrite.FusionPassNames()) {
		unchanged := map[bool]int{}
		for _, match := range regexp.MustCompile(`(?m)^`+name+`\b.*\n(?:.+\n)*?----\n(.*)`).FindAllSubmatch(all, -1) {
			unchanged[string(match[1]) == "unchanged"]++
		}
		if unchanged[false] == 0 || unchanged[true] == 0 {
			t.Errorf("%s applies in %d cases and does not in %d", name, unchanged[false], unchanged[true])
		}
	}
}

func isPass(command string) bool {
	return slices.Contains(rewrite.LoadPassNames(), command) || slices.Contains(rewrite.FusionPassNames(), command)
}

func parse(t *testing.T, text string, opset int) *graph.Graph {
	g, err := graphtest.Parse(text)
	ebbtest.Check(t, err)
	for _, n := range g.Nodes {
		n.Origin.Opset = opset
	}
	return g
}

// rewriteUpTo rewrites g as far as a command says. If that names a pass, inclusive says whether the pass itself runs.
func rewriteUpTo(c golden.Case, g *graph.Graph, inclusive bool) (*graph.Graph, error) {
	command, d, extra := c.Command, graphtest.Portable, 0
	if _, asked := c.Args["bfloat16"]; asked {
		d = cpu.New(kernel.Portable, 1)
		d.UseBFloat16()
	}
	if inclusive {
		extra = 1
	}
	if i := slices.Index(rewrite.LoadPassNames(), command); i >= 0 {
		return g, rewrite.PrepareWithFirst(i+extra, d, g)
	}
	if err := rewrite.Prepare(d, g); err != nil {
		return nil, err
	}
	specialise := rewrite.Specialise
	if command == "SpecialiseForTraining" || command == "Lower" {
		specialise = rewrite.SpecialiseForTraining
	}
	g, err := specialise(d, g, g.Inputs)
	switch i := slices.Index(rewrite.FusionPassNames(), command); {
	case err != nil, command == "Specialise", command == "SpecialiseForTraining":
		return g, err
	case command == "Lower":
		return g, rewrite.Lower(d, g)
	case command == "Fuse":
		return g, rewrite.Fuse(d, g)
	case i >= 0:
		return g, rewrite.FuseWithFirst(i+extra, d, g)
	}
	panic("no pass is named " + command)
}

// compute runs each node of a rewritten graph on its portable kernel. Nodes that have
// no kernel, or whose shapes are not known, go to graphtest.Reference.
func compute(t *testing.T, g *graph.Graph, inputs []*tensor.Dense) (outputs []*tensor.Dense) {
	g = g.Clone()
	for i, v := range g.Inputs {
		*v = *graph.Const(v.Name, inputs[i])
	}
	elements := func(v *graph.Value) *tensor.Dense {
		if v.Const != nil {
			return v.Const
		}
		return ebbtest.Must(v.Weight.Dense())
	}
	for _, n := range g.Nodes {
		for i, v := range n.Inputs {
			if v != nil {
				n.Inputs[i] = graph.Const(v.Name, elements(v))
			}
		}
		if n.Outputs[0].Known() && op.Subgraphs(n) == nil && n.Op != "Dequantize" && op.Lookup(n.Op).Lower == nil {
			ebbtest.Check(t, target.Evaluate(graphtest.Portable, n))
			continue
		}
		results, err := graphtest.Reference(&graph.Graph{Nodes: []*graph.Node{n}, Outputs: n.Outputs}, nil)
		ebbtest.Check(t, err)
		for i, v := range n.Outputs {
			if v.Known() && (v.Type != results[i].Type || !v.Shape.Equal(results[i].Shape)) {
				t.Errorf("output %d of %s is %v%v, but was inferred as %v%v", i, n.Op, results[i].Type, results[i].Shape, v.Type, v.Shape)
			}
			*v = *graph.Const(v.Name, results[i])
		}
	}
	for _, v := range g.Outputs {
		outputs = append(outputs, elements(v))
	}
	return outputs
}

func runAsModel(t *testing.T, g *graph.Graph, inputs []*tensor.Dense) (outputs []*tensor.Dense, kernels []string) {
	rt, _ := ebbtest.Open(t, 64*ebb.MiB, func(s *settings.Settings) {
		s.Observe = func(step *plan.Step, _ time.Duration) { kernels = append(kernels, step.Describe()) }
	})
	outputs, err := ebbtest.Run(t, rt, ebbtest.Load(t, rt, graphtest.Encode(g)), inputs...)
	ebbtest.Check(t, err)
	return outputs, kernels
}

func expectClose(t *testing.T, c golden.Case, got, want []*tensor.Dense) {
	t.Helper()
	tolerance := ebbtest.Must(strconv.ParseFloat(cmp.Or(c.Args["tolerance"], "1e-5"), 64))
	for i := range want {
		if err := graphtest.Compare(got[i], want[i], tolerance); err != nil {
			t.Errorf("output %d: %v", i, err)
		}
	}
}

// format prints a graph, with the attributes that hold fused functions in a short form.
func format(g *graph.Graph) string {
	g = g.Clone()
	for _, n := range g.Nodes {
		if funcs := op.Then(n); funcs != nil {
			var texts []string
			for _, f := range funcs {
				texts = append(texts, formatFunc(f))
			}
			n.Attrs = n.Attrs.With("then", texts)
		}
		if n.Op == "Formula" {
			var texts []string // $0 is the first input, and the terms are numbered after the inputs
			for _, term := range op.FormulaOf(n) {
				if term.Op != "" {
					texts = append(texts, fmt.Sprintf("%s($%d,$%d)", term.Op, term.A, term.B))
				} else {
					texts = append(texts, fmt.Sprintf("%s($%d)", formatFunc(term.Func), term.A))
				}
			}
			n.Attrs = n.Attrs.With("formula", texts)
		}
	}
	return g.String()
}

// formatFunc prints a function with those of its parameters that are not zero.
func formatFunc(f op.Func) string {
	var parameters []string
	for i, value := range []float32{f.Alpha, f.Beta, f.Low, f.High, f.Shift} {
		if value != 0 {
			parameters = append(parameters, fmt.Sprintf("%s=%.5g", []string{"alpha", "beta", "low", "high", "shift"}[i], value))
		}
	}
	if parameters == nil {
		return f.Name
	}
	return f.Name + "{" + strings.Join(parameters, ",") + "}"
}
