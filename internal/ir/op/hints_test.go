package op_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestTheManualListsTheHints(t *testing.T) {
	manual := string(ebbtest.Must(os.ReadFile("../../../docs/operators.md")))
	for _, hint := range op.Hints {
		if !strings.Contains(manual, "`"+hint+"`") {
			t.Errorf("docs/operators.md does not list the hint %s", hint)
		}
	}
}

func TestEveryOperatorRefusesAnUnknownAttributeOrInputByName(t *testing.T) {
	for _, name := range op.Names() {
		def := op.Lookup(name)
		var required graph.Attrs
		for spec := range strings.FieldsSeq(def.Attrs) {
			if attr, kind, _ := strings.Cut(spec, ":"); strings.HasSuffix(kind, "!") {
				required = required.With(attr, map[byte]any{
					'i': 1, 'f': float32(1), 's': "LEFT", 'I': []int{1}, 'F': []float32{1}, 'S': []string{"a"}, 'g': &graph.Graph{}, 't': op.Ints(1),
				}[kind[0]])
			}
		}
		upgrade := func(attrs graph.Attrs, inputs ...*graph.Value) error {
			n := &graph.Node{Op: name, Attrs: attrs, Inputs: inputs, Origin: &graph.Origin{Op: name, Opset: op.NewestOpset}}
			n.Produce(&graph.Value{})
			return op.Upgrade(&graph.Graph{}, n)
		}
		ebbtest.Says(t, upgrade(required.With("novel", 1)), `"novel"`)
		// The operators of ai.onnx.ml would refuse these made-up attributes before they came to the inputs.
		if def.In[1] < 100 && !strings.HasPrefix(name, "ai.onnx.ml.") {
			inputs := slices.Repeat([]*graph.Value{op.Ints(1)}, def.In[1])
			ebbtest.Says(t, upgrade(required, append(inputs, &graph.Value{Name: "novel"})...), `"novel"`)
		}
	}
}

func TestUnknownValuesOfAttributesAreRefusedByName(t *testing.T) {
	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	const image, sizes = "weight[1,4,2,2]", ", _, _, [1,4,3,3]"
	for _, c := range [][2]string{
		{"Gelu(" + image, "approximate"}, {"GeGLU(1.0, 1.0", "approximate"}, {"BitShift(1, 1", "direction"},
		{"Cast(1.0, to=1", "round_mode"}, {"CastLike(1.0, 1", "round_mode"},
		{"Resize(" + image + sizes, "mode"}, {"Resize(" + image + sizes, "nearest_mode"},
		{"Resize(" + image + sizes, "coordinate_transformation_mode"}, {"Resize(" + image + sizes, "keep_aspect_ratio_policy"},
		{"Pad([1.0], [1,1]", "mode"}, {"DepthToSpace(" + image + ", blocksize=2", "mode"}, {"SpaceToDepth(" + image + ", blocksize=2", "mode"},
		{"MaxPool(" + image + ", kernel_shape=[1,1]", "auto_pad"}, {"Conv(" + image + ", " + image, "auto_pad"},
		{"GridSample(" + image + ", " + image, "mode"}, {"GridSample(" + image + ", " + image, "padding_mode"},
		{"ScatterElements([1.0], [0], [1.0]", "reduction"}, {"NegativeLogLikelihoodLoss(weight[1,2], [0]", "reduction"},
		{"RNN(weight[1,1,1], weight[1,1,1], weight[1,1,1]", "direction"}, {"CausalConvWithState(weight[1,1,2], weight[1,1,2]", "activation"},
	} {
		err := tryModel(t, rt, ebbtest.Must(graphtest.Parse("return "+c[0]+", "+c[1]+`="novel")`)))
		if err == nil || !strings.Contains(err.Error(), c[1]+` "novel"`) {
			t.Errorf("%s) with an unknown %s: %v", c[0], c[1], err)
		}
	}
}
