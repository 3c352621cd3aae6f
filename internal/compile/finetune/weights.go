// Package finetune finds the weights and layers of a model that was exported for some other use, and gives it a new head.
package finetune

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Weight is a constant that training could change.
type Weight struct {
	*graph.Value
	// Uses lists the layers that read it, in the order in which they run.
	Uses []Use
	// Normalizes means that it only shifts or scales the model's input, like a mean or a deviation.
	Normalizes bool
}

// Use is a layer's reading of a weight.
type Use struct {
	Layer *Layer
	// Bias means that the layer adds the weight to its result.
	Bias bool
}

// Layer is an operator that reads weights, together with the addition of its bias.
type Layer struct {
	// Number counts from 1, in the order in which the layers run.
	Number int
	// Op and Node are the operator and its name in the file.
	Op, Node string
	// Name is the layer's path in the program that exported it, such as "layer1.0.conv1", or "" if the file does not tell.
	Name string
}

// Survey is what a model has to train.
type Survey struct {
	Weights []Weight
	Layers  []*Layer
	// Fixed lists the constants that one layer takes as a weight and another node as a statistic or a
	// setting, so they are not among Weights. That happens when an exporter merges equal constants.
	Fixed []*graph.Value
}

// Find surveys a graph whose operators have been checked. The keys of stored are the constants that can be written
// back to the model's file, and its values say whether each is an initializer. Modules, which may be nil, has the
// path that the exporter recorded for each node, by the node's name.
func Find(g *graph.Graph, stored map[*graph.Value]bool, modules map[string]string) *Survey {
	s := &Survey{}
	for _, v := range candidates(g, stored) {
		s.Weights = append(s.Weights, Weight{Value: v, Normalizes: true})
	}
	index := map[*graph.Value]int{}
	for i, w := range s.Weights {
		index[w.Value] = i
	}
	f, layerOf := newFlow(g, stored), map[*graph.Node]*Layer{}
	for _, n := range g.Nodes {
		for input, constant := range f.constantsReadBy(n) {
			i, isWeight := index[constant]
			if !isWeight {
				s.noteFixed(n, input, constant)
				continue
			}
			if layerOf[n] == nil {
				layerOf[n] = s.layerFor(n, layerOf, modules)
			}
			w, use := &s.Weights[i], Use{layerOf[n], n.Op == "Add" || input == 2 && slices.Contains(layerOps, n.Op)}
			w.Normalizes = w.Normalizes && f.normalizes(n, constant)
			if !slices.Contains(w.Uses, use) {
				w.Uses = append(w.Uses, use)
			}
		}
	}
	s.settleNormalization()
	s.nameLayers()
	return s
}

// layerFor returns a new layer for a node, unless the node adds the bias of the layer before it.
func (s *Survey) layerFor(n *graph.Node, layerOf map[*graph.Node]*Layer, modules map[string]string) *Layer {
	l := &Layer{Number: len(s.Layers) + 1, Op: n.Op}
	if n.Origin != nil {
		l.Node, l.Name = n.Origin.Name, cmp.Or(modules[n.Origin.Name], pathOf(n.Origin.Name))
	}
	for _, v := range n.Inputs {
		if n.Op != "Add" || layerOf[v.Producer] == nil {
			continue
		}
		if before := layerOf[v.Producer]; v.Producer.Op == "MatMul" || v.Producer.Op == "Conv" && v.Producer.Input(2) == nil || v.Producer.Op == "Mul" {
			return before
		}
	}
	s.Layers = append(s.Layers, l)
	return l
}

func (s *Survey) noteFixed(n *graph.Node, input int, constant *graph.Value) {
	isWeight := slices.Contains(layerOps, n.Op) && input > 0 && !isSetting(n, input) && constant.Type == tensor.Float32 && constant.Shape.Len() > 1
	if isWeight && storedAs(n.Inputs[input]) == constant && !slices.Contains(s.Fixed, constant) {
		s.Fixed = append(s.Fixed, constant)
	}
}

// storedAs returns the value that v is another name for. Exporters give a merged constant its old names in this way.
func storedAs(v *graph.Value) *graph.Value {
	for v.Producer != nil && v.Producer.Op == "Identity" {
		v = v.Producer.Inputs[0]
	}
	return v
}

// settleNormalization clears Normalizes where nothing else would be left to train: shifting and scaling is then the model itself.
func (s *Survey) settleNormalization() {
	others := slices.ContainsFunc(s.Weights, func(w Weight) bool { return !w.Normalizes })
	for i := range s.Weights {
		w := &s.Weights[i]
		w.Normalizes = w.Normalizes && others && w.Uses != nil
	}
}

// nameLayers names the layers that the nodes did not name after their weights, as "fc" after "fc.bias".
func (s *Survey) nameLayers() {
	for _, w := range s.Weights {
		for _, suffix := range []string{".weight", ".bias"} {
			if name, found := strings.CutSuffix(w.Name, suffix); found && len(w.Uses) == 1 {
				w.Uses[0].Layer.Name = name
			}
		}
	}
}

// pathOf turns the name of a node, such as "/layer1/layer1.0/conv1/Conv", into that of its module, "layer1.0.conv1".
func pathOf(node string) string {
	parts := strings.Split(strings.Trim(node, "/"), "/")
	var path []string
	for i, part := range parts[:len(parts)-1] {
		if i > 0 { // an item of a container repeats the container's name
			part = strings.TrimPrefix(part, parts[i-1]+".")
		}
		path = append(path, part)
	}
	return strings.Join(path, ".")
}

// PyTorch, whose nodes' names start with a slash, numbers the later calls of one module: "cell", "cell_1", "cell_2".
var callNumber = regexp.MustCompile(`_\d+\b`)

// module returns a name that is the same for two layers only if they are calls of one module, or "".
func (l *Layer) module() string {
	if strings.HasPrefix(l.Node, "/") {
		return callNumber.ReplaceAllString(l.Name, "")
	}
	return l.Name
}

// Merged reports whether different layers read the weight, so that they cannot be trained apart.
func (w *Weight) Merged() bool {
	return slices.ContainsFunc(w.Uses, func(u Use) bool {
		return u != w.Uses[0] && (u.Layer.module() == "" || u.Layer.module() != w.Uses[0].Layer.module())
	})
}

// candidates returns the constants that training can change, in the order in which they are first read.
func candidates(g *graph.Graph, stored map[*graph.Value]bool) (weights []*graph.Value) {
	fixed, ofLayer := map[*graph.Value]bool{}, map[*graph.Value]bool{}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range slices.Backward(sub.Nodes) {
			passesOn := op.Lookup(n.Op).Moves && op.ReadsElements(n, 0) && slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return fixed[v] })
			for i, v := range n.Inputs {
				fixed[v] = fixed[v] || sub != g || passesOn || isSetting(n, i)
				ofLayer[v] = ofLayer[v] || i > 0 && slices.Contains(layerOps, n.Op)
			}
		}
		return nil
	})
	var constants []*graph.Value
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			initializer, ok := stored[v]
			switch {
			case !ok || fixed[v] || v.Type != tensor.Float32 || v.Shape.Len() == 0 || v.Shape.Len() == 1 && !ofLayer[v]:
			case initializer:
				weights = append(weights, v)
			default:
				constants = append(constants, v)
			}
			fixed[v] = true // so that it is listed only once
		}
	}
	if weights == nil {
		return constants
	}
	return weights
}

var layerOps = []string{"Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization", "RMSNormalization", "PRelu"}

// isSetting reports whether an input configures its node, rather than being something to learn.
func isSetting(n *graph.Node, input int) bool {
	switch n.Op {
	case "BatchNormalization":
		return input >= 3
	case "Clip", "Pow", "Pad", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
		return input > 0
	}
	return slices.Contains(op.Lookup(n.Op).ValueInputs, input)
}
