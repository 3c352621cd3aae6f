package op

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// CustomOp is the one entry in the table for all the operators that users define. Each of its nodes carries
// its definition as an attribute, so the table does not change, and two runtimes may define one name differently.
const CustomOp = "Custom"

func init() {
	// Random keeps it from being folded, which would run the kernel with scratch from outside the budget.
	define(Def{
		In: Arity{0, many}, Out: Arity{1, many}, Attrs: "custom:*!", Internal: true, Random: true,
		Expand: addUnusedOutputs, Infer: inferCustom,
	}, CustomOp)
}

// Custom is an operator that a user has defined. An absent input is a zero Dense.
type Custom struct {
	Domain, Name string
	// Attrs has the default value of each attribute that a node may set.
	Attrs  map[string]any
	Shapes func(attrs map[string]any, inputs []tensor.Dense) (outputs []tensor.Dense, scratch int, err error)
	Kernel func(attrs map[string]any, inputs, outputs []tensor.Dense, scratch []byte) error
}

// Customs are the operators of one runtime, by the names that nodes have for them.
type Customs map[string]*Custom

// NewCustoms checks some definitions, and indexes them.
func NewCustoms(list []Custom) (Customs, error) {
	customs := Customs{}
	for _, c := range list {
		name := c.Name
		if c.Domain != "" && c.Domain != "ai.onnx" {
			name = c.Domain + "." + name
		}
		err := c.check()
		switch {
		case customs[name] != nil:
			err = errors.New("it is defined twice")
		case name == "Constant" || table[name] != nil && !table[name].Internal:
			err = errors.New("it is built in and cannot be replaced, so give yours another domain or name")
		}
		if err != nil {
			return nil, fmt.Errorf("operator %q: %w", name, err)
		}
		c.Attrs = maps.Clone(c.Attrs)
		customs[name] = &c
	}
	return customs, nil
}

func (c *Custom) check() error {
	if c.Name == "" || c.Shapes == nil || c.Kernel == nil {
		return errors.New("it needs a name, a shape rule and a kernel")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Attrs)) {
		if kindOf(c.Attrs[name]) == 0 {
			return fmt.Errorf("its attribute %q is of type %T, and must be an int, a float32, a string or a slice of one of those", name, c.Attrs[name])
		}
	}
	return nil
}

// Bind gives the nodes of a graph that name one of the operators their definition, and checks their attributes.
func (customs Customs) Bind(g *graph.Graph) error {
	if len(customs) == 0 {
		return nil
	}
	return g.Walk(func(g *graph.Graph) error {
		for _, n := range g.Nodes {
			if c := customs[n.Op]; c != nil {
				if err := c.bind(n); err != nil {
					return n.Explain(err)
				}
			}
		}
		return nil
	})
}

func (c *Custom) bind(n *graph.Node) error {
	bound := &CustomNode{Name: n.Op, Given: n.Attrs, operator: c, attrs: map[string]any{}}
	maps.Copy(bound.attrs, c.Attrs)
	for _, a := range n.Attrs {
		fallback, known := c.Attrs[a.Name]
		if !known {
			return fmt.Errorf("its attribute %q is not supported", a.Name)
		}
		if kindOf(fallback) != kindOf(a.Value) {
			return fmt.Errorf("its attribute %q has the wrong type, and should be %T", a.Name, fallback)
		}
		bound.attrs[a.Name] = a.Value
	}
	n.Op, n.Attrs = CustomOp, graph.Of("custom", bound)
	return nil
}

// CustomNode is a user's operator together with one node's attributes.
type CustomNode struct {
	// Name and Given are the node's operator and attributes before it was bound.
	Name  string
	Given graph.Attrs

	operator *Custom
	attrs    map[string]any // with the defaults
}

// CustomOf returns what Bind gave a node, or nil.
func CustomOf(n *graph.Node) *CustomNode { return graph.Get[*CustomNode](n.Attrs, "custom", nil) }

// CustomScratch returns the bytes of scratch that the shape rule asked for, once a node's shapes are known.
func CustomScratch(n *graph.Node) int { return n.Attrs.Int("scratch", 0) }

func (c *CustomNode) String() string { return c.Name }

// Run calls the user's kernel.
func (c *CustomNode) Run(inputs, outputs []tensor.Dense, scratch []byte) error {
	return guard("its kernel", func() error { return c.operator.Kernel(c.attrs, inputs, outputs, scratch) })
}

// customShapes calls the user's shape rule.
func customShapes(n *graph.Node) (outputs []tensor.Dense, scratch int) {
	c, inputs := CustomOf(n), make([]tensor.Dense, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			inputs[i] = tensor.Dense{Type: v.Type, Shape: v.Shape}
		}
	}
	err := guard("its shape rule", func() (err error) {
		outputs, scratch, err = c.operator.Shapes(c.attrs, inputs)
		return err
	})
	if err != nil {
		Reject(err)
	}
	return outputs, scratch
}

// addUnusedOutputs gives a node all the outputs of its shape rule, so that the kernel need not ask which are wanted.
func addUnusedOutputs(b Builder, n *graph.Node) []*graph.Value {
	if outputs, _ := customShapes(n); len(outputs) > len(n.Outputs) {
		return b.AddMany(n.Op, n.Attrs, len(outputs), n.Inputs...)
	}
	return nil
}

func inferCustom(n *graph.Node) {
	outputs, scratch := customShapes(n)
	if len(outputs) < len(n.Outputs) {
		rejectf("it has %d outputs, but its shape rule gives %d", len(n.Outputs), len(outputs))
	}
	if scratch < 0 || scratch > tensor.MaxElements {
		rejectf("its shape rule asks for %d bytes of scratch", scratch)
	}
	for i, out := range outputs {
		if out.Type.Size() == 0 || tensor.IsBoxed(out.Type) {
			rejectf("its shape rule gives output %d the type %v, which is no type of numbers", i, out.Type)
		}
		setOutput(n, i, out.Type, out.Shape)
	}
	n.Attrs = n.Attrs.With("scratch", scratch)
}

// guard calls a user's function, and turns its panic into an error that says where that happened.
func guard(what string, f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s panicked at %s: %v", what, panicLine(), cause)
		}
	}()
	return f()
}

// panicLine returns the line that is panicking. A deferred function must call it directly.
func panicLine() string {
	for depth := 2; ; depth++ {
		pc, file, line, found := runtime.Caller(depth)
		if !found || !strings.HasPrefix(runtime.FuncForPC(pc).Name(), "runtime.") {
			return fmt.Sprintf("%s:%d", path.Base(file), line)
		}
	}
}

// AttrKind returns the letter for the type of an operator's attribute, as in [Def], or 0 if it has no such attribute.
func (customs Customs) AttrKind(operator, attribute string) byte {
	if c := customs[operator]; c != nil {
		return kindOf(c.Attrs[attribute])
	}
	if def := table[operator]; def != nil {
		if _, kind, found := strings.Cut(" "+def.Attrs, " "+attribute+":"); found {
			return kind[0]
		}
	}
	return 0
}
