// Package op says what operators mean: their attributes, their shape rules, and how the rare ones are
// decomposed into common ones. It computes nothing.
//
// Each operator has a Def in one table, which the init functions of this package fill by calling define. A new
// operator needs either an Expand that decomposes it, or an Infer and a kernel in a device.
package op

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
)

// NewestOpset is the newest version of ONNX's default domain that the table implements.
const NewestOpset = 29

// MaxValueBytes limits an input that is a list of sizes, axes or the like.
const MaxValueBytes = 1 << 20

const many = 1 << 20

// Arity is the minimum and the maximum number of a node's inputs or outputs. Those up to the minimum cannot be left out.
type Arity [2]int

// none is the arity of an operator without inputs.
var none = Arity{-1, 0}

// Def is an operator's entry in the table.
type Def struct {
	In, Out Arity // the zero value means exactly one
	// Attrs lists name:kind, where the kind is i, f, s, t (tensor), g (graph), or I, F, S
	// for lists, or * for any. A final ! makes the attribute required.
	Attrs string
	// Moved maps attributes of older opsets to the indices of the inputs that replaced them.
	Moved map[string]int
	// Upgrade rewrites what else differed in older opsets.
	Upgrade func(n *graph.Node)
	// Replace adds other nodes that produce the node's outputs, before any shape is known.
	Replace func(g *graph.Graph, n *graph.Node)
	// ValueInputs are the inputs whose elements decide the outputs' shapes.
	ValueInputs []int
	// Infer sets the types and shapes of the outputs.
	Infer func(n *graph.Node)
	// Expand returns the outputs as computed by other operators, or nil to keep the node. It is tried before
	// Infer, and an operator that always expands needs no Infer.
	Expand func(b Builder, n *graph.Node) []*graph.Value
	// Lower is like Expand, but applies after differentiation, since the operator has a gradient rule of its own.
	Lower func(b Builder, n *graph.Node) *graph.Value
	// Region says which parts of the inputs a part of the output needs. Without it, a node is never tiled.
	Region func(n *graph.Node, r *Region) bool
	// Moves means that the operator only moves elements, whatever their type.
	Moves bool
	// Boxes means that it accepts boxed values: strings, sequences and absent optionals. See package box.
	Boxes bool
	// Random means that its result may differ in each run, so it is never folded into a constant.
	Random bool
	// Internal operators are made by rewrites, and may not appear in a file.
	Internal bool
}

// Builder adds nodes whose shapes are inferred at once.
type Builder interface {
	Add(op string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value
	AddMany(op string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value
}

var table = map[string]*Def{}

func define(def Def, names ...string) {
	for _, arity := range []*Arity{&def.In, &def.Out} {
		if *arity == (Arity{}) {
			*arity = Arity{1, 1}
		}
	}
	for _, name := range names {
		table[name] = &def
	}
}

// Lookup returns an operator's entry, or nil.
func Lookup(name string) *Def { return table[name] }

// Standard returns the attributes that ONNX defines for the operator, leaving out internal ones and empty lists.
func (def *Def) Standard(attrs graph.Attrs) graph.Attrs {
	return slices.DeleteFunc(slices.Clone(attrs), func(a graph.Attr) bool {
		list, isList := a.Value.([]int)
		return isList && len(list) == 0 || !strings.Contains(" "+def.Attrs, " "+a.Name+":")
	})
}

// Variadic reports whether the number of a node's outputs is part of its meaning.
func (def *Def) Variadic() bool { return def.Out[1] == many }

// Names returns the operators that a file may use, sorted.
func Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(table)), func(name string) bool { return table[name].Internal })
}

// Upgrade checks a node from a file, and adds it to a graph in the newest opset's form.
func Upgrade(g *graph.Graph, n *graph.Node) (err error) {
	defer Catch(n, &err)
	def := table[n.Op]
	if opset := n.Origin.Opset; opset > NewestOpset {
		rejectf("its opset %d is newer than %d, the last that ebb knows", opset, NewestOpset)
	}
	if n.Attrs.Has("consumed_inputs") { // a hint about memory, before opset 6
		n.Attrs = n.Attrs.Without("consumed_inputs")
	}
	def.checkAttrs(n)
	refuseUnimplemented(n)
	checkPrecision(n)
	for name, i := range def.Moved {
		if v := graph.Get[any](n.Attrs, name, nil); v != nil {
			n.SetInput(i, constantOf(v))
			n.Attrs = n.Attrs.Without(name)
		}
	}
	if def.Upgrade != nil {
		def.Upgrade(n)
	}
	table[n.Op].checkArity(n)
	if def.Replace == nil {
		g.Nodes = append(g.Nodes, n)
		return nil
	}
	first := len(g.Nodes)
	def.Replace(g, n)
	for _, added := range g.Nodes[first:] {
		added.Origin = n.Origin
	}
	return nil
}

func (def *Def) checkArity(n *graph.Node) {
	if len(n.Inputs) > def.In[1] {
		rejectf("it has %d inputs, and takes at most %d%s", len(n.Inputs), def.In[1], unsupportedInput(n.Inputs[def.In[1]:]))
	}
	needed := def.In[0]
	if def.In[1] == many && needed > 0 {
		needed = max(needed, len(n.Inputs))
	}
	for i := range needed {
		if n.Input(i) == nil {
			rejectf("its input %d is missing", i)
		}
	}
	if len(n.Outputs) < def.Out[0] || len(n.Outputs) > def.Out[1] {
		rejectf("it cannot have %d outputs", len(n.Outputs))
	}
}

// unsupportedInput names the first of a node's surplus inputs, for a message.
func unsupportedInput(surplus []*graph.Value) string {
	if v := cmp.Or(surplus...); v != nil && v.Name != "" {
		return fmt.Sprintf(": its input %q is not supported", v.Name)
	}
	return ""
}

func (def *Def) checkAttrs(n *graph.Node) {
	kinds := map[string]byte{}
	for spec := range strings.FieldsSeq(def.Attrs) {
		name, kind, _ := strings.Cut(spec, ":")
		kinds[name] = kind[0]
		if strings.HasSuffix(kind, "!") && !n.Attrs.Has(name) {
			rejectf("its attribute %q is missing", name)
		}
	}
	for _, a := range n.Attrs {
		if want, known := kinds[a.Name]; !known {
			rejectf("its attribute %q is not supported", a.Name)
		} else if want != kindOf(a.Value) && want != '*' {
			rejectf("its attribute %q has the wrong type", a.Name)
		}
	}
}

func kindOf(attribute any) byte {
	switch attribute.(type) {
	case int:
		return 'i'
	case float32:
		return 'f'
	case string:
		return 's'
	case []int:
		return 'I'
	case []float32:
		return 'F'
	case []string:
		return 'S'
	case *graph.Value:
		return 't'
	case *graph.Graph:
		return 'g'
	}
	return 0
}

// A rejection is the panic with which a shape rule or an expansion reports a fault in the model.
type rejection struct{ error }

func rejectf(format string, args ...any) { Reject(fmt.Errorf(format, args...)) }

// Reject ends a rule or an expansion with an error, which Catch returns.
func Reject(err error) { panic(rejection{err}) }

// Catch turns a rejection into an error that names the node. It must be deferred.
func Catch(n *graph.Node, err *error) {
	switch cause := recover().(type) {
	case nil:
	case rejection:
		*err = n.Explain(cause.error)
	default:
		panic(cause)
	}
}
