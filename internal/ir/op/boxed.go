package op

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ResultFields is how many integers ResultShapes gives for one result: its type, its rank and its sizes.
const ResultFields = 2 + tensor.MaxRank

// The size of a string or sequence result depends on data, so such an operator becomes two nodes. ResultShapes
// computes the types and shapes of the results, so that their memory can be reserved. Produce takes those as
// its first input, and writes the results. Both name the operator in their attribute "op".
func init() {
	define(Def{Internal: true, Moves: true, Boxes: true, Infer: func(n *graph.Node) {
		setOutput(n, 0, tensor.Int64, tensor.Shape{n.Attrs.Int("results", 0), ResultFields})
	}}, "ResultShapes")
	define(Def{Internal: true, Moves: true, Boxes: true, ValueInputs: []int{0}, Infer: func(n *graph.Node) {
		for i := range n.Outputs {
			fields := ints(n.Inputs[0])[i*ResultFields:]
			setOutput(n, i, tensor.DType(fields[0]), fields[2:][:fields[1]])
		}
	}}, "Produce")

	// boxedDef describes an operator whose first inputs must have the listed types. Invalid stands for any tensor.
	boxedDef := func(name string, types ...tensor.DType) Def {
		return Def{Moves: true, Boxes: true, Expand: func(b Builder, n *graph.Node) []value {
			for i, v := range n.Inputs {
				switch want := append(types[min(i, len(types)):], tensor.Invalid)[0]; {
				case v == nil:
				case want == tensor.Int64:
					commonType(isIndex, v)
				case want != tensor.Invalid && v.Type != want, want == tensor.Invalid && v.Type >= tensor.Sequence:
					rejectf("its input %d cannot be of type %v", i, v.Type)
				}
			}
			return shapesThenResults(b, n, name, n.Inputs...)
		}}
	}
	boxed := func(name string, in, out Arity, attrs string, types ...tensor.DType) {
		def := boxedDef(name, types...)
		def.In, def.Out, def.Attrs = in, out, attrs
		define(def, name)
	}
	internal := func(name string, types ...tensor.DType) {
		def := boxedDef(name, types...)
		def.Internal = true
		define(def, name)
	}
	const sequence, text, index, other = tensor.Sequence, tensor.String, tensor.Int64, tensor.Invalid
	boxed("SequenceEmpty", none, Arity{}, "dtype:i")
	boxed("SequenceConstruct", Arity{1, many}, Arity{}, "")
	boxed("SequenceInsert", Arity{2, 3}, Arity{}, "", sequence, other, index)
	boxed("SequenceErase", Arity{1, 2}, Arity{}, "", sequence, index)
	boxed("SequenceAt", Arity{2, 2}, Arity{}, "", sequence, index)
	boxed("SequenceLength", Arity{}, Arity{}, "", sequence)
	boxed("SplitToSequence", Arity{1, 2}, Arity{}, "axis:i keepdims:i", other, index)
	boxed("ConcatFromSequence", Arity{}, Arity{}, "axis:i! new_axis:i", sequence)
	// These serve the body of a Loop whose sequence grows in place. The first two read the sequence that is their last
	// input followed by their first. Insertion packs an item and its position, as an int64, into a sequence.
	internal("JoinedSequenceAt", sequence, index, sequence)
	internal("JoinedSequenceLength", sequence, sequence)
	internal("Insertion", other, index)
	boxed("StringConcat", Arity{2, 2}, Arity{}, "", text, text)
	boxed("StringNormalizer", Arity{}, Arity{}, "case_change_action:s is_case_sensitive:i locale:s stopwords:S", text)
	boxed("StringSplit", Arity{}, Arity{2, 2}, "delimiter:s maxsplit:i", text)
	boxed("RegexFullMatch", Arity{}, Arity{}, "pattern:s!", text)
	boxed("TfIdfVectorizer", Arity{}, Arity{}, "max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:s! "+
		"ngram_counts:I! ngram_indexes:I! pool_int64s:I pool_strings:S weights:F")

	// An optional value that is present is represented by the value itself.
	optional := func(name, attrs string, decompose func(present value) value) {
		define(Def{In: Arity{0, 1}, Attrs: attrs, Moves: true, Boxes: true, Expand: func(_ Builder, n *graph.Node) []value {
			if v := n.Input(0); v != nil && v.Type != tensor.None {
				return one(decompose(v))
			}
			return one(decompose(nil))
		}}, name)
	}
	optional("Optional", "type:*", func(v value) value { return cmp.Or(v, graph.Const("", tensor.NewDense(tensor.None, tensor.Shape{0}))) })
	optional("OptionalHasElement", "", func(v value) value { return graph.Const("", tensor.Scalar(v != nil)) })
	optional("OptionalGetElement", "", func(v value) value {
		if v == nil {
			rejectf("its input is absent")
		}
		return v
	})
}

func shapesThenResults(b Builder, n *graph.Node, name string, inputs ...value) []value {
	results := 1
	if name == n.Op {
		results = len(n.Outputs)
	}
	attrs := n.Attrs.With("op", name).With("results", results)
	return b.AddMany("Produce", attrs, results, append(one(b.Add("ResultShapes", attrs, inputs...)), inputs...)...)
}

// ExpandBoxed expands an ordinary operator that has been given strings. If the operator only moves elements,
// it runs on the indices of the strings, and the results are then looked up.
func ExpandBoxed(b Builder, n *graph.Node) []*graph.Value {
	inputs, texts := slices.Clone(n.Inputs), []value(nil)
	isText := func(i int) bool { return inputs[i].Type == tensor.String }
	switch {
	case n.Op == "Equal" && isText(0) && isText(1):
		return shapesThenResults(b, n, "StringEqual", inputs...)
	case n.Op == "Cast" && isText(0) && n.Attrs.Int("to", 0) == int(tensor.String):
		return inputs
	case n.Op == "Cast" && isText(0):
		return shapesThenResults(b, &graph.Node{Attrs: graph.Of("to", int(typeOf(n, "to", 0)))}, "FromString", inputs...)
	}
	for i, v := range inputs {
		holdsData := i == 0 && n.Op != "OneHot" && n.Op != "Where" || n.Op == "Concat" || i > 0 && n.Op == "Where" ||
			i == 2 && (n.Op == "Pad" || n.Op == "OneHot" || strings.HasPrefix(n.Op, "Scatter"))
		if v == nil || !tensor.IsBoxed(v.Type) && (!holdsData || !slices.Contains(movesStrings, n.Op)) {
			continue
		}
		if !isText(i) || !holdsData || !slices.Contains(movesStrings, n.Op) || n.Attrs.Text("reduction", "none") != "none" {
			rejectf("its input %d cannot be of type %v", i, v.Type)
		}
		texts = append(texts, v)
		inputs[i] = shapesThenResults(b, &graph.Node{Attrs: graph.Of("source", len(texts))}, "NumberStrings", v)[0]
	}
	results := slices.Clone(b.AddMany(n.Op, n.Attrs, len(n.Outputs), inputs...))
	for i := 0; i < len(results) && ReadsElements(n, 0); i++ {
		results[i] = shapesThenResults(b, &graph.Node{}, "PickStrings", append(one(results[i]), texts...)...)[0]
	}
	return results
}

var movesStrings = strings.Fields(`CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND MoveFirstAxis
	OneHot Pad Reshape ReverseSequence ScatterElements ScatterND Shape Size Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where`)
