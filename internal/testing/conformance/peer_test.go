package conformance

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// run runs a case within a budget. A budget of 0 stands for the smallest that the case fits in.
func (c *testCase) run(t *testing.T, budget int64) (results []*tensor.Dense) {
	t.Helper()
	rt, s := ebbtest.Open(t, cmp.Or(budget, ebb.GiB))
	model, inputs, specs := ebbtest.Must(rt.LoadFS(t.Context(), graphtest.Files(&c.Graph), graphtest.ModelFile)), ebb.Inputs{}, map[string]ebb.Spec{}
	for i, d := range c.inputs {
		specs[c.Inputs[i].Name] = ebb.Spec{Shape: d.Shape, Data: d.Data}
		inputs[c.Inputs[i].Name] = s.Make(d.Type, d.Shape, func(data []byte) error {
			copy(data, d.Data)
			return nil
		})
	}
	if budget == 0 && ebbtest.Must(model.Plan(specs)).Exact {
		return c.run(t, ebbtest.Must(model.MinBudget(specs)))
	}
	outputs, err := model.Run(s, inputs)
	ebbtest.Check(t, err)
	for _, v := range c.Outputs {
		ebbtest.Check(t, feed.View(outputs[v.Name], func(d *tensor.Dense) error {
			results = append(results, d.To(d.Type))
			return nil
		}))
	}
	return results
}

func (c *testCase) compare(t *testing.T, got, want []*tensor.Dense) {
	t.Helper()
	for i := range got {
		if err := graphtest.Compare(got[i], want[i], c.tolerance); err != nil {
			t.Errorf("output %d: %v", i, err)
		}
	}
}

func TestFusedOperatorsAgreeWithTheirDecompositionInEveryBudget(t *testing.T) {
	for name := range peerCases {
		for _, isa := range kernel.Available() {
			t.Run(name+"/"+isa.Name, func(t *testing.T) {
				t.Setenv("EBB_ISA", isa.Name)
				c := build(name)
				got, smallest := c.run(t, ebb.GiB), c.run(t, 0)
				for i := range got {
					if !bytes.Equal(got[i].Data, smallest[i].Data) {
						t.Errorf("output %d has different bits in the smallest budget", i)
					}
				}
				// The reference cannot run an operator that is replaced when a file is loaded.
				if !slices.ContainsFunc(c.Nodes, func(n *graph.Node) bool { return op.Lookup(n.Op).Replace != nil }) {
					c.compare(t, got, ebbtest.Must(graphtest.Reference(&c.Graph, c.inputs)))
				}
			})
		}
	}
}

const runPeer = `
import sys, numpy, onnxruntime
settings = onnxruntime.SessionOptions()
settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
settings.intra_op_num_threads = 1  # DynamicQuantizeLSTM quantizes each thread's part of a batch separately
for case in sys.argv[1:]:
    try:
        numpy.savez(case + "-out", *onnxruntime.InferenceSession(case + ".onnx", settings).run(None, dict(numpy.load(case + ".npz"))))
    except Exception as e:
        print(case, e)
`

func TestOperatorsAgreeWithONNXRuntime(t *testing.T) {
	python, dir := ebbtest.Python(t), t.TempDir()
	args := []string{"-c", runPeer}
	for name := range peerCases {
		c, file := build(name), new(bytes.Buffer)
		archive := npy.NewArchive(file)
		for i, d := range c.inputs {
			ebbtest.Check(t, archive.Add(c.Inputs[i].Name, d))
		}
		ebbtest.Check(t, archive.Close())
		for i, d := range c.run(t, ebb.GiB) {
			c.Outputs[i].Type = d.Type
		}
		args = append(args, strings.TrimSuffix(ebbtest.Write(t, filepath.Join(dir, name+".npz"), file.Bytes()), ".npz"))
		ebbtest.Write(t, filepath.Join(dir, name+".onnx"), graphtest.Encode(&c.Graph))
	}
	if out, err := exec.Command(python, args...).Output(); err != nil || len(out) > 0 {
		t.Errorf("%s%v", out, err)
	}
	for name := range peerCases {
		t.Run(name, func(t *testing.T) {
			f, err := npy.Open(filepath.Join(dir, fmt.Sprint(name, "-out.npz")))
			ebbtest.Check(t, err)
			defer f.Close()
			var want []*tensor.Dense
			for i, a := range f.Arrays {
				want = append(want, tensor.NewDense(a.Type, a.Shape))
				ebbtest.Check(t, a.Read(want[i].Data, a.Type))
			}
			c := build(name)
			c.compare(t, c.run(t, ebb.GiB), want)
		})
	}
}
