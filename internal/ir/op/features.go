package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// These are the operators of ai.onnx.ml that prepare features and present results.
func init() {
	define(decomposed(Arity{}, "threshold:f", binarize), ml+"Binarizer")
	define(decomposed(Arity{}, "norm:s", normalizeRows), ml+"Normalizer")
	define(decomposed(Arity{1, many}, "inputdimensions:I!", joinFeatures), ml+"FeatureVectorizer")
	define(Def{In: Arity{2, 2}, Moves: true, Boxes: true, Expand: func(b Builder, n *graph.Node) []value {
		s := decomposer{b}
		picked := s.do("Gather", graph.Of("axis", -1), n.Inputs[0], s.do("Reshape", n.Inputs[1], []int{-1}))
		return one(s.do("Expand", picked, []int{1, 1})) // a vector gives one row
	}}, ml+"ArrayFeatureExtractor")

	const defaults = "default_string:s default_int64:i "
	definePrepared("Scaler", "offset:F scale:F", false, scaler)
	definePrepared("Imputer", "imputed_value_floats:F imputed_value_int64s:I replaced_value_float:f replaced_value_int64:i", false, imputer)
	definePrepared("CategoryMapper", defaults+"cats_strings:S! cats_int64s:I!", true, func(n *graph.Node) transformer {
		return bothWays(n, listAttr(n, "cats_strings"), listAttr(n, "cats_int64s"))
	})
	definePrepared("LabelEncoder", defaults+"default_float:f default_tensor:t classes_strings:S keys_strings:S keys_int64s:I keys_floats:F keys_tensor:t "+
		"values_strings:S values_int64s:I values_floats:F values_tensor:t", true, labelEncoder)
	definePrepared("OneHotEncoder", "cats_strings:S cats_int64s:I zeros:i", true, oneHotEncoder)
	definePrepared("DictVectorizer", "string_vocabulary:S int64_vocabulary:I value_type:i", true, dictVectorizer)
	definePrepared("CastMap", "cast_to:s map_form:s max_map:i", true, castMap)
	definePrepared("ZipMap", "classlabels_strings:S classlabels_int64s:I", true, zipMap)
}

// A transformer is the decomposition of an operator with one input, after Upgrade has made its constants.
type transformer func(s decomposer, x value) value

func definePrepared(name, attrs string, boxes bool, prepare func(n *graph.Node) transformer) {
	define(Def{
		Attrs: attrs, Boxes: boxes, Moves: boxes,
		Upgrade: func(n *graph.Node) { n.Attrs = graph.Of("transformer", prepare(n)) },
		Expand: func(b Builder, n *graph.Node) []value {
			return one(graph.Get[transformer](n.Attrs, "transformer", nil)(decomposer{b}, n.Inputs[0]))
		},
	}, ml+name)
}

func stored(name string, d *tensor.Dense) value {
	return must(graph.FromWeight(weight.FromDense(name, d)))
}

func listLen(d *tensor.Dense) int { return box.Shape(d).Len() }

// listAttr returns, as a vector, the one of some attributes that has elements.
func listAttr(n *graph.Node, names ...string) (found *tensor.Dense) {
	for _, name := range names {
		var d *tensor.Dense
		texts := graph.Get[[]string](n.Attrs, name, nil)
		if v := graph.Get[value](n.Attrs, name, nil); v != nil && v.Type == tensor.String {
			texts = box.OpenStrings(cmp.Or(v.Const, must(v.Weight.Dense())).Data).All()
		} else if texts == nil {
			if w := weightAttr(n, name); w != nil {
				d = must(w.Reshape(tensor.Shape{w.Shape.Len()}).Dense())
			}
		}
		if len(texts) > 0 {
			d = box.NewStrings(tensor.Shape{len(texts)}, texts...)
		}
		if d != nil && found != nil {
			rejectf("it should have only one of %q", names)
		}
		found = cmp.Or(d, found)
	}
	if found == nil {
		rejectf("it needs elements in one of %q", names)
	}
	return found
}

// produce adds an operator of package boxed. If t is Invalid, the result's type and shape depend on data.
func produce(b Builder, name string, attrs graph.Attrs, t tensor.DType, shape tensor.Shape, inputs ...value) value {
	if t == tensor.Invalid {
		return shapesThenResults(b, &graph.Node{Attrs: attrs}, name, inputs...)[0]
	}
	fields := make([]int, ResultFields)
	copy(fields, append([]int{int(t), len(shape)}, shape...))
	return b.Add("Produce", attrs.With("op", name), append(one(Ints(fields...)), inputs...)...)
}

func binarize(s decomposer, n *graph.Node) value {
	x := n.Inputs[0]
	return Cast(s, s.do("Greater", realOf(s, x), number(n, "threshold", 0)), x.Type)
}

// realOf converts integers to float32.
func realOf(s decomposer, x value) value {
	if commonType(tensor.IsNumber, x) == tensor.Float64 {
		return x
	}
	return Cast(s, x, tensor.Float32)
}

// normalizeRows divides by the maximum itself for MAX, and not by the largest magnitude, as ONNX defines it.
func normalizeRows(s decomposer, n *graph.Node) value {
	x := Cast(s, realOf(s, n.Inputs[0]), tensor.Float32)
	needRank(x, "its input", 1, 2)
	reduce := map[string]string{"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[choice(n, "norm", "MAX", "L1", "L2")]
	norm := s.do(reduce, x, []int{-1})
	return s.do("Div", x, s.do("Where", s.do("Equal", norm, 0), 1, norm))
}

func joinFeatures(s decomposer, n *graph.Node) value {
	widths := n.Attrs.Ints("inputdimensions")
	if len(widths) != len(n.Inputs) {
		rejectf("it has %d inputs and %d inputdimensions", len(n.Inputs), len(widths))
	}
	parts := make([]value, len(widths))
	for i, x := range n.Inputs {
		if len(x.Shape) > 2 {
			x = Reshape(s, x, x.Shape[0], x.Shape[1:].Len())
		}
		x = Cast(s, asRows(s, x), tensor.Float32)
		parts[i] = s.do("Pad", x, []int{0, 0, 0, positive(widths[i], "inputdimensions") - x.Shape[1]})
	}
	return s.concat(1, parts...)
}

// perFeature checks that a vector has one element, or one for each feature of x, and converts it to x's type.
func perFeature(s decomposer, x, vector value) value {
	features := shaped(x, "its input", 1, tensor.MaxRank)[len(x.Shape)-1]
	if count := vector.Shape[0]; count != 1 && count != features {
		rejectf("its input has %d features, and its %s has %d", features, vector.Name, count)
	}
	return Cast(s, vector, x.Type)
}

func scaler(n *graph.Node) transformer {
	vector := func(name string, fallback float32) value {
		if len(floatsAttr(n, name)) == 0 {
			return stored(name, tensor.Vector(fallback))
		}
		return stored(name, listAttr(n, name))
	}
	offset, scale := vector("offset", 0), vector("scale", 1)
	return func(s decomposer, x value) value {
		x = realOf(s, x)
		return Cast(s, s.do("Mul", s.do("Sub", x, perFeature(s, x, offset)), perFeature(s, x, scale)), tensor.Float32)
	}
}

func imputer(n *graph.Node) transformer {
	imputed := stored("list of imputed values", listAttr(n, "imputed_value_floats", "imputed_value_int64s"))
	replacedFloat, replacedInt := number(n, "replaced_value_float", 0), n.Attrs.Int("replaced_value_int64", 0)
	return func(s decomposer, x value) value {
		var missing value
		switch {
		case tensor.IsFloat(commonType(tensor.IsNumber, x)) != tensor.IsFloat(imputed.Type):
			rejectf("its input is %v, and its imputed values are %v", x.Type, imputed.Type)
		case !tensor.IsFloat(x.Type):
			missing = s.do("Equal", Cast(s, x, tensor.Int64), replacedInt)
		case math.IsNaN(replacedFloat):
			missing = s.do("IsNaN", x)
		default:
			missing = s.do("Equal", x, replacedFloat)
		}
		return s.do("Where", missing, perFeature(s, x, imputed), x)
	}
}

// A keyIndex is a list of keys, sorted for binary search, and the position that each had in the list.
type keyIndex struct{ keys, positions value }

// newKeyIndex sorts keys. Among equal ones, a search finds the first of the list, or else the last.
func newKeyIndex(keys *tensor.Dense, lastWins bool) keyIndex {
	positions := tensor.Axes(listLen(keys))
	if lastWins {
		slices.Reverse(positions)
	}
	switch {
	case keys.Type == tensor.String:
		keys = box.NewStrings(box.Shape(keys), sortWith(box.OpenStrings(keys.Data).All(), positions)...)
	case tensor.IsFloat(keys.Type):
		keys = tensor.Vector(sortWith(tensor.Values[float64](keys), positions)...)
	default:
		keys = tensor.Vector(sortWith(tensor.Values[int64](keys), positions)...)
	}
	return keyIndex{stored("keys", keys), stored("positions", tensor.Ints(positions...))}
}

// sortWith sorts positions by the keys that they refer to, and returns the keys in that order.
func sortWith[T cmp.Ordered](keys []T, positions []int) []T {
	slices.SortStableFunc(positions, func(i, j int) int { return cmp.Compare(keys[i], keys[j]) })
	sorted := make([]T, len(keys))
	for i, position := range positions {
		sorted[i] = keys[position]
	}
	return sorted
}

// find returns the position of each element of x. One that is not a key gets the number of keys, or is an error if strict is true.
func (index keyIndex) find(s decomposer, x value, strict bool) value {
	t, attrs := index.keys.Type, graph.Of("strict", strict)
	switch {
	case x.Type == tensor.String && t == tensor.String:
		return produce(s, "FindKeys", attrs, tensor.Invalid, nil, x, index.keys, index.positions)
	case !tensor.IsNumber(x.Type) || t == tensor.String || tensor.IsFloat(x.Type) != tensor.IsFloat(t):
		rejectf("its input is %v, which does not suit the type of its keys", x.Type)
	}
	return produce(s, "FindKeys", attrs, tensor.Int64, x.Shape, Cast(s, x, t), index.keys, index.positions)
}

// mapping returns the transformer that replaces each key by its value, and anything else by the node's default.
func mapping(n *graph.Node, keys, values *tensor.Dense, lastWins bool) transformer {
	count := listLen(keys)
	if listLen(values) != count {
		rejectf("it has %d keys and %d values", count, listLen(values))
	}
	var fallback *tensor.Dense
	switch {
	case n.Attrs.Has("default_tensor"):
		fallback = listAttr(n, "default_tensor")
		if fallback.Type != values.Type || listLen(fallback) != 1 {
			rejectf("its default_tensor should be one element of type %v", values.Type)
		}
	case values.Type == tensor.String:
		fallback = box.NewStrings(nil, n.Attrs.Text("default_string", "_Unused"))
	case tensor.IsFloat(values.Type):
		fallback = tensor.Scalar(n.Attrs.Float("default_float", float32(math.Copysign(0, -1)))).To(values.Type)
	default:
		fallback = tensor.Ints(n.Attrs.Int("default_int64", -1)).To(values.Type)
	}
	all := tensor.NewDense(values.Type, tensor.Shape{count + 1})
	if values.Type == tensor.String {
		all = box.NewStrings(all.Shape, append(box.OpenStrings(values.Data).All(), box.OpenStrings(fallback.Data).At(0))...)
	} else {
		copy(all.Data[copy(all.Data, values.Data):], fallback.Data)
	}
	index, results := newKeyIndex(keys, lastWins), stored("values", all)
	return func(s decomposer, x value) value { return s.do("Gather", results, index.find(s, x, false)) }
}

// bothWays maps strings to integers or integers to strings, whichever it is given.
func bothWays(n *graph.Node, texts, numbers *tensor.Dense) transformer {
	toNumbers, toTexts := mapping(n, texts, numbers, true), mapping(n, numbers, texts, true)
	return func(s decomposer, x value) value {
		if x.Type == tensor.String {
			return toNumbers(s, x)
		}
		return toTexts(s, x)
	}
}

func labelEncoder(n *graph.Node) transformer {
	keys := listAttr(n, "keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "classes_strings")
	if n.Attrs.Has("classes_strings") { // version 1
		return bothWays(n, keys, tensor.Ints(tensor.Axes(listLen(keys))...))
	}
	return mapping(n, keys, listAttr(n, "values_strings", "values_int64s", "values_floats", "values_tensor"), false)
}

func oneHotEncoder(n *graph.Node) transformer {
	categories := listAttr(n, "cats_strings", "cats_int64s")
	index, count, strict := newKeyIndex(categories, true), listLen(categories), n.Attrs.Int("zeros", 1) == 0
	return func(s decomposer, x value) value {
		if tensor.IsFloat(x.Type) {
			x = Cast(s, x, tensor.Int64)
		}
		positions := s.do("Unsqueeze", index.find(s, x, strict), []int{-1})
		return Cast(s, s.do("Equal", positions, s.count(tensor.Int64, count)), tensor.Float32)
	}
}

func isMap(t tensor.DType) bool { return t == tensor.Map }

// dictVectorizer has the attribute value_type from the loader, if the map is an input that declares one.
func dictVectorizer(n *graph.Node) transformer {
	vocabulary := listAttr(n, "string_vocabulary", "int64_vocabulary")
	index, shape := newKeyIndex(vocabulary, false), tensor.Shape{1, listLen(vocabulary)}
	t := tensor.FromCode(int64(n.Attrs.Int("value_type", 0)))
	return func(s decomposer, x value) value {
		commonType(isMap, x)
		if !tensor.IsNumber(t) {
			return produce(s, "SpreadMap", graph.Of("to", int(t)), tensor.Invalid, nil, x, index.keys, index.positions)
		}
		return produce(s, "SpreadMap", graph.Of("to", int(t)), t, shape, x, index.keys, index.positions)
	}
}

func castMap(n *graph.Node) transformer {
	to := map[string]tensor.DType{"TO_FLOAT": tensor.Float32, "TO_STRING": tensor.String, "TO_INT64": tensor.Int64}[choice(n, "cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64")]
	attrs := graph.Of("to", int(to))
	if choice(n, "map_form", "DENSE", "SPARSE") == "SPARSE" {
		attrs = attrs.With("width", size(n, "max_map", 1))
	}
	return func(s decomposer, x value) value {
		commonType(isMap, x)
		return produce(s, "CastMap", attrs, tensor.Invalid, nil, x)
	}
}

func zipMap(n *graph.Node) transformer {
	labels := listAttr(n, "classlabels_strings", "classlabels_int64s")
	if err := box.CheckMap(labels, labels); err != nil {
		Reject(err)
	}
	keys, count := stored("labels", labels), listLen(labels)
	return func(s decomposer, x value) value {
		x = Cast(s, asRows(s, x), tensor.Float32)
		if x.Shape[1] != count {
			rejectf("its input has %d scores in a row, and it has %d labels", x.Shape[1], count)
		}
		bytes := box.PutMap(nil, &tensor.Dense{Type: keys.Type, Shape: keys.Shape}, &tensor.Dense{Type: x.Type, Shape: x.Shape})
		return produce(s, "ZipMap", nil, tensor.MapSequence, tensor.Shape{bytes}, keys, x)
	}
}
