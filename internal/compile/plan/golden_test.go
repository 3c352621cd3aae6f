package plan

import (
	"strconv"
	"testing"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/golden"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// TestGoldenPlans prints the plan of each graph in testdata. The commands are:
//
//	plan        run the graph
//	no-release  the same with MakeWithoutRelease
//	train       a step of training, in which the graph's output is the loss and
//	            every input but the first is a parameter
//
// They take the arguments limit=KiB, stream, and donate (the run owns its inputs).
//
// The plans are the same on every machine, since they are for the portable kernels, one
// thread and pages of 4 KiB.
func TestGoldenPlans(t *testing.T) {
	systemPageSize := pages.Size
	pages.Size = 4096
	defer func() { pages.Size = systemPageSize }()

	golden.Run(t, "testdata/*.txt", func(t *testing.T, c golden.Case) string {
		r, makePlan := parseRequest(t, c), Make
		switch c.Command {
		case "plan":
		case "no-release":
			makePlan = MakeWithoutRelease
		case "train":
			addTrainingStep(&r)
		default:
			t.Fatalf("unknown command %q", c.Command)
		}
		p, err := makePlan(graphtest.Portable, r)
		if err != nil {
			t.Fatal(err)
		}
		return p.String()
	})
}

func parseRequest(t *testing.T, c golden.Case) Request {
	g, err := graphtest.Parse(c.Input)
	if err != nil {
		t.Fatal(err)
	}
	r, donate := Request{Program: NewProgram(g)}, false
	for name, value := range c.Args {
		switch name {
		case "limit":
			kib, err := strconv.ParseInt(value, 10, 64)
			if err != nil {
				t.Fatal(err)
			}
			r.Limit = kib << 10
		case "stream":
			r.Stream = true
		case "donate":
			donate = true
		default:
			t.Fatalf("unknown argument %q", name)
		}
	}
	for _, v := range g.Inputs {
		r.Inputs = append(r.Inputs, Input{Type: v.Type, Layout: tensor.RowMajor(v.Shape), Donated: donate})
	}
	return r
}

// addTrainingStep asks for plain gradient descent, whose only extra input is its hyperparameters.
func addTrainingStep(r *Request) {
	r.Step = &autodiff.Step{Parameters: tensor.Axes(len(r.Inputs))[1:]}
	r.Inputs = append(r.Inputs, Input{Type: tensor.Float32, Layout: tensor.RowMajor(tensor.Shape{op.Numbers})})
}
