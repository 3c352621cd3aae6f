package op

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/forest"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// ml is the prefix of the operators of classical machine learning. They keep their weights in attributes, which
// Upgrade checks and turns into constants, once, so that all plans share them.
const ml = "ai.onnx.ml."

// Scoring is the attribute "scoring" of Scores, which turns each row of a predictor's raw scores into its final
// scores and the index of its label.
type Scoring struct {
	// The raw scores are first divided by Divisor, unless it is 0, and Base is added.
	Divisor int
	Base    []float64
	// A raw score of -0 marks a target that no tree voted for. It gets no base if BaseNeedsVote is set, and cannot
	// give the label if LabelNeedsVote is.
	BaseNeedsVote, LabelNeedsVote bool
	// Decider, unless it is -1, is the score that picks the second label by exceeding Threshold. Otherwise the highest score wins.
	Decider   int
	Threshold float64
	// Pairwise is the number of classes if there is a raw score for each pair of them. ProbA and ProbB, if set, make them probabilities.
	Pairwise     int
	ProbA, ProbB []float32
	// Second says how to make the scores of two classes from the first raw score s: "" not at all, "1-s" or "-s".
	Second    string
	Transform string
	// Width is the number of final scores.
	Width int
}

// SVM is the attribute "svm" of SupportVectors, which gives the raw scores of a support vector machine.
type SVM struct {
	Kernel               string
	Gamma, Coef0, Degree float64
	Rho                  []float32
	// Starts has the index of each class's first vector, and then their number. It is nil for a regressor.
	Starts []int
}

// A predictor is a classifier or a regressor after Upgrade.
type predictor struct {
	// raw returns the raw scores for a matrix of features.
	raw     func(s decomposer, x value) value
	scoring Scoring
	labels  value // nil for a regressor
	sign    bool  // the result is only 1 or -1
}

var transforms = []string{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}

func init() {
	const (
		splits = "nodes_featureids:* nodes_modes:* nodes_truenodeids:* nodes_falsenodeids:* nodes_missing_value_tracks_true:* nodes_hitrates:* "
		trees  = splits + "nodes_treeids:* nodes_nodeids:* nodes_values:* nodes_values_as_tensor:t nodes_hitrates_as_tensor:t " +
			"base_values:F base_values_as_tensor:t post_transform:s "
		linear = "coefficients:*! intercepts:F post_transform:s "
		svm    = "coefficients:*! support_vectors:* kernel_type:s kernel_params:F rho:F! post_transform:s "
		labels = "classlabels_ints:I classlabels_strings:S "
	)
	definePredictor("LinearClassifier", linear+labels+"multi_class:i", linearClassifier)
	definePredictor("LinearRegressor", linear+"targets:i", linearRegressor)
	definePredictor("SVMClassifier", svm+labels+"vectors_per_class:I prob_a:F prob_b:F", svmClassifier)
	definePredictor("SVMRegressor", svm+"n_supports:i one_class:i", svmRegressor)
	definePredictor("TreeEnsembleClassifier", trees+"classlabels_int64s:I classlabels_strings:S "+
		"class_treeids:* class_nodeids:* class_ids:* class_weights:* class_weights_as_tensor:t", treeClassifier)
	definePredictor("TreeEnsembleRegressor", trees+"aggregate_function:s n_targets:i "+
		"target_treeids:* target_nodeids:* target_ids:* target_weights:* target_weights_as_tensor:t", treeRegressor)
	definePredictor("TreeEnsemble", splits+"tree_roots:*! nodes_splits:t! nodes_trueleafs:*! nodes_falseleafs:*! membership_values:t "+
		"leaf_targetids:*! leaf_weights:t! n_targets:i! aggregate_function:i post_transform:i", treeEnsemble)

	// Trees takes features, a forest's columns, the table of one of its parts, and the votes of the earlier parts.
	define(Def{Internal: true, In: Arity{3, 4}, Infer: func(n *graph.Node) {
		reshaped(n, tensor.Shape{n.Inputs[0].Shape[0], n.Attrs.Int("targets", 0)})
	}}, "Trees")
	// SupportVectors takes features, the vectors and their coefficients.
	define(Def{Internal: true, In: Arity{3, 3}, Infer: func(n *graph.Node) {
		reshaped(n, tensor.Shape{n.Inputs[0].Shape[0], len(graph.Get(n.Attrs, "svm", SVM{}).Rho)})
	}}, "SupportVectors")
	define(Def{Internal: true, Out: Arity{2, 2}, Infer: func(n *graph.Node) {
		rows := n.Inputs[0].Shape[0]
		reshaped(n, tensor.Shape{rows, graph.Get(n.Attrs, "scoring", Scoring{}).Width})
		setOutput(n, 1, tensor.Int64, tensor.Shape{rows})
	}}, "Scores")
}

func definePredictor(name, attrs string, prepare func(n *graph.Node, p *predictor)) {
	def := Def{Attrs: attrs, Expand: expandPredictor, Upgrade: func(n *graph.Node) {
		p := &predictor{scoring: Scoring{Decider: -1, Transform: choice(n, "post_transform", transforms...)}}
		prepare(n, p)
		n.Attrs = graph.Of("predictor", p)
	}}
	if strings.HasSuffix(name, "Classifier") {
		def.Out = Arity{1, 2}
	}
	define(def, ml+name)
}

func expandPredictor(b Builder, n *graph.Node) []value {
	s, p, x := decomposer{b}, graph.Get[*predictor](n.Attrs, "predictor", nil), asRows(b, n.Inputs[0])
	results := b.AddMany("Scores", graph.Of("scoring", p.scoring), 2, p.raw(s, x))
	if n.Op == ml+"TreeEnsemble" {
		return one(Cast(b, results[0], commonType(tensor.IsFloat, x)))
	}
	scores := Cast(b, results[0], tensor.Float32)
	switch {
	case p.labels != nil:
		return []value{s.do("Gather", p.labels, results[1]), scores}
	case p.sign:
		return one(s.do("Where", s.do("Greater", scores, 0), 1, -1))
	}
	return one(scores)
}

// asRows returns features as a matrix. A vector is one row.
func asRows(b Builder, x value) value {
	commonType(tensor.IsNumber, x)
	if len(shaped(x, "its input", 1, 2)) == 1 {
		return Reshape(b, x, 1, x.Shape[0])
	}
	return x
}

func needFeatures(x value, count int) {
	if x.Shape[1] != count {
		rejectf("its input has %d features, and should have %d", x.Shape[1], count)
	}
}

// weightAttr returns an attribute that is a list of numbers or a tensor, or nil if it is absent or empty.
func weightAttr(n *graph.Node, name string) *weight.Weight {
	var w *weight.Weight
	switch v := graph.Get[any](n.Attrs, name, nil).(type) {
	case nil:
		return nil
	case []int:
		w = weight.FromDense(name, tensor.Ints(v...))
	case []float32:
		w = weight.FromDense(name, tensor.Vector(v...))
	case []string:
		numbers := make([]int, len(v))
		for i, mode := range v {
			if name != "nodes_modes" {
				rejectf("its attribute %q has the wrong type", name)
			}
			numbers[i] = must(forest.ModeNumber(mode))
		}
		w = weight.FromDense(name, tensor.Ints(numbers...))
	case value:
		w = v.Weight
		if w == nil {
			w = weight.FromDense(name, v.Const)
		}
	}
	if w == nil || !tensor.IsNumber(w.Type) {
		rejectf("its attribute %q has the wrong type", name)
	}
	if w.Shape.Len() == 0 {
		return nil
	}
	return w
}

func must[T any](result T, err error) T {
	if err != nil {
		Reject(err)
	}
	return result
}

// matrixAttr returns a list of weights as a float32 matrix with that many rows.
func matrixAttr(n *graph.Node, name string, rows int) value {
	w := weightAttr(n, name)
	if w == nil || rows < 1 || w.Shape.Len()%rows != 0 {
		rejectf("its %s do not make %d rows of equal length", name, rows)
	}
	return must(graph.FromWeight(w.Cast(tensor.Float32).Reshape(tensor.Shape{rows, w.Shape.Len() / rows})))
}

func floatsAttr(n *graph.Node, name string) []float32 {
	return graph.Get[[]float32](n.Attrs, name, nil)
}

// setLabels reads a classifier's labels, and returns how many there are.
func (p *predictor) setLabels(n *graph.Node) int {
	labels := listAttr(n, "classlabels_strings", "classlabels_ints", "classlabels_int64s")
	p.labels = stored("labels", labels)
	return listLen(labels)
}

// affine makes the raw scores a product with the coefficients, plus intercepts, which may be empty.
func (p *predictor) affine(n *graph.Node, targets int, intercepts []float32) {
	coefficients, bias := matrixAttr(n, "coefficients", targets), value(nil)
	if len(intercepts) != 0 && len(intercepts) != targets {
		rejectf("it has %d intercepts for %d targets", len(intercepts), targets)
	}
	if len(intercepts) != 0 {
		bias = stored("intercepts", tensor.Vector(intercepts...))
	}
	p.scoring.Width = targets
	p.raw = func(s decomposer, x value) value {
		needFeatures(x, coefficients.Shape[1])
		return s.plus(s.do("Gemm", graph.Of("transB", 1), Cast(s, x, tensor.Float32), coefficients), bias)
	}
}

func linearRegressor(n *graph.Node, p *predictor) {
	p.affine(n, size(n, "targets", 1), floatsAttr(n, "intercepts"))
}

// linearClassifier needs no multi_class, which only records how the model was trained.
func linearClassifier(n *graph.Node, p *predictor) {
	classes, intercepts := p.setLabels(n), floatsAttr(n, "intercepts")
	if classes != 2 || len(intercepts) != 1 {
		p.affine(n, classes, intercepts)
		return
	}
	p.affine(n, 1, intercepts)
	p.scoring.Decider, p.scoring.Second, p.scoring.Width = 0, "1-s", 2
}

// svmAttrs reads the kernel, and the first count elements of rho.
func svmAttrs(n *graph.Node, count int) SVM {
	m := SVM{Kernel: choice(n, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID"), Rho: floatsAttr(n, "rho")}
	if len(m.Rho) < count {
		rejectf("its rho has %d elements, and should have %d", len(m.Rho), count)
	}
	m.Rho = m.Rho[:count]
	switch params := floatsAttr(n, "kernel_params"); len(params) {
	case 0:
	case 3:
		m.Gamma, m.Coef0, m.Degree = float64(params[0]), float64(params[1]), float64(params[2])
	default:
		rejectf("its kernel_params should be gamma, coef0 and degree")
	}
	return m
}

func (p *predictor) supportVectors(n *graph.Node, m SVM, count, coefficientRows int) {
	vectors, coefficients := matrixAttr(n, "support_vectors", count), matrixAttr(n, "coefficients", coefficientRows)
	needShape(coefficients, "its list of coefficients", coefficientRows, count)
	p.scoring.Width = len(m.Rho)
	p.raw = func(s decomposer, x value) value {
		needFeatures(x, vectors.Shape[1])
		return s.do("SupportVectors", graph.Of("svm", m), Cast(s, x, tensor.Float32), vectors, coefficients)
	}
}

func svmRegressor(n *graph.Node, p *predictor) {
	m := svmAttrs(n, 1)
	p.sign = n.Attrs.Flag("one_class")
	if n.Attrs.Int("n_supports", 0) == 0 {
		p.affine(n, 1, m.Rho)
		return
	}
	p.supportVectors(n, m, size(n, "n_supports", 0), 1)
}

func svmClassifier(n *graph.Node, p *predictor) {
	classes, starts := p.setLabels(n), []int{0}
	for i, count := range n.Attrs.Ints("vectors_per_class") {
		if count != 0 {
			positive(count, "vectors_per_class")
		}
		starts = append(starts, starts[i]+count)
	}
	if starts[len(starts)-1] == 0 {
		p.affine(n, classes, slices.Repeat(svmAttrs(n, 1).Rho, classes))
		return
	}
	if classes < 2 || len(starts) != classes+1 {
		rejectf("it has %d labels, and %d elements in vectors_per_class", classes, len(starts)-1)
	}
	pairs := classes * (classes - 1) / 2
	m, scoring := svmAttrs(n, pairs), &p.scoring
	m.Starts = starts
	p.supportVectors(n, m, starts[classes], classes-1)
	scoring.Pairwise, scoring.ProbA, scoring.ProbB = classes, floatsAttr(n, "prob_a"), floatsAttr(n, "prob_b")
	switch {
	case len(scoring.ProbA)+len(scoring.ProbB) > 0:
		if len(scoring.ProbA) != pairs || len(scoring.ProbB) != pairs {
			rejectf("its prob_a and prob_b should have %d elements each", pairs)
		}
		scoring.Width = classes
	case classes == 2 && scoring.Transform == "NONE":
		scoring.Second, scoring.Width = "-s", 2
	case classes == 2:
		scoring.Second, scoring.Width = "1-s", 2
	}
}

// trees makes the raw scores the votes of the node's forest. Hit rates are only a hint for laying out trees.
func (p *predictor) trees(n *graph.Node, targets int, aggregate string) *forest.Forest {
	lists := map[string]*weight.Weight{}
	for _, a := range n.Attrs {
		name := strings.Replace(strings.TrimSuffix(a.Name, "_as_tensor"), "class_", "target_", 1)
		prefix, _, _ := strings.Cut(name, "_")
		if !slices.Contains([]string{"nodes", "target", "leaf", "tree", "membership", "base"}, prefix) {
			continue
		}
		if w := weightAttr(n, a.Name); w != nil && lists[name] != nil {
			rejectf("it has %s both as a list and as a tensor", strings.TrimSuffix(a.Name, "_as_tensor"))
		} else if w != nil {
			lists[name] = w
		}
	}
	if base := lists["base_values"]; base != nil {
		if count := base.Shape.Len(); count != targets && (p.labels == nil || targets != 2 || count != 1) {
			rejectf("it has %d base_values for %d targets or classes", count, targets)
		}
		p.scoring.Base = tensor.Values[float64](must(base.Dense()))
	}
	p.scoring.BaseNeedsVote = p.scoring.Base != nil && (targets == 2 || targets > 2 && p.labels == nil)
	f := must(forest.New(lists, targets, (aggregate == "SUM" || aggregate == "AVERAGE") && !p.scoring.BaseNeedsVote))
	columns, tables := must(graph.FromWeight(f.Columns)), map[tensor.DType][]value{}
	for _, part := range f.Parts {
		tables[tensor.Float32] = append(tables[tensor.Float32], must(graph.FromWeight(part.Single)))
		tables[tensor.Float64] = append(tables[tensor.Float64], must(graph.FromWeight(part.Double)))
		if aggregate == "AVERAGE" {
			p.scoring.Divisor += part.Trees
		}
	}
	p.scoring.Width, p.scoring.LabelNeedsVote = targets, f.Negative
	p.raw = func(s decomposer, x value) (votes value) {
		if x.Shape[1] < f.Features {
			rejectf("its input has %d features, and its trees read feature %d", x.Shape[1], f.Features-1)
		}
		t := tensor.Float32
		if f.Double || x.Type == tensor.Float64 {
			t = tensor.Float64
		}
		x = Cast(s, x, t)
		for i, part := range f.Parts {
			votes = s.do("Trees", graph.Of("trees", part.Trees, "targets", targets, "aggregate", aggregate), x, columns, tables[t][i], votes)
		}
		return votes
	}
	return f
}

func treeRegressor(n *graph.Node, p *predictor) {
	p.trees(n, size(n, "n_targets", 1), choice(n, "aggregate_function", "SUM", "AVERAGE", "MIN", "MAX"))
}

func treeEnsemble(n *graph.Node, p *predictor) {
	numbered := func(name string, fallback int, options ...string) string {
		i := n.Attrs.Int(name, fallback)
		if i < 0 || i >= len(options) {
			rejectf("its %s cannot be %d", name, i)
		}
		return options[i]
	}
	if weightAttr(n, "tree_roots") == nil {
		rejectf("it has no trees")
	}
	p.scoring.Transform = numbered("post_transform", 0, transforms...)
	p.trees(n, size(n, "n_targets", 1), numbered("aggregate_function", 1, "AVERAGE", "SUM", "MIN", "MAX"))
}

// treeClassifier follows ONNX Runtime where two classes have votes for only one: they are probabilities if none
// is negative, and otherwise margins.
func treeClassifier(n *graph.Node, p *predictor) {
	classes := p.setLabels(n)
	f := p.trees(n, classes, "SUM")
	if classes != 2 || f.OnlyTarget < 0 {
		return
	}
	second := "-s"
	p.scoring.Decider = f.OnlyTarget
	if !f.Negative {
		second, p.scoring.Threshold = "1-s", 0.5
	}
	if f.OnlyTarget == 0 && len(p.scoring.Base) < 2 {
		p.scoring.Second = second
	}
}
