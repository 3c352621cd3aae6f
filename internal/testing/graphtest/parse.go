package graphtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"text/scanner"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Parse builds a swept graph from text, in the form that graph.Graph.String prints:
//
//	input x float32[1,3,8,8]
//	y = Relu(Conv(x, weight[4,3,3,3], pads=[1,1,1,1]))  // calls may nest
//	a, b = Split(y, axis=1, num_outputs=2)
//	return Mul(a, 0.5), b
//
// An operand is a name, a call, _ for an optional input that is left out, or a constant:
//
//	2, [1,-1]               an int64 scalar and vector
//	0.5, -Inf, [1.0,2]      a float32 scalar and vector
//	uint8{3}                a scalar of another type
//	bool[2,2]{1,0,1,1}      a tensor with its elements
//	weight[4,4]             a float32 weight of seeded random numbers
//	weight int8[4,4]        a weight of another type
//
// An attribute is a number, a list of numbers, a quoted string, a typed constant, or a subgraph
// in braces. A subgraph has a scope of its own, and declares with "capture" in place of "input"
// the values that its node passes last. The type after an assigned name or an input is optional.
func Parse(text string) (g *graph.Graph, err error) {
	p := &parser{random: rand.New(rand.NewPCG(1, 2))}
	p.Init(strings.NewReader(text))
	p.Error = func(_ *scanner.Scanner, message string) { p.fail("%s", message) }
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case syntaxError:
			g, err = nil, failure
		default:
			panic(failure)
		}
	}()
	p.next()
	g = p.parseGraph()
	if p.kind != scanner.EOF {
		p.fail("%q follows the return", p.token)
	}
	return g, nil
}

// RandomInputs returns a tensor of seeded random numbers for each input of g, whose types must be known.
func RandomInputs(g *graph.Graph) []*tensor.Dense {
	random, inputs := rand.New(rand.NewPCG(3, 4)), make([]*tensor.Dense, len(g.Inputs))
	for i, v := range g.Inputs {
		inputs[i] = randomTensor(random, v.Type, v.Shape, 2)
	}
	return inputs
}

// randomTensor draws floats from a normal distribution, and other types from 0 to 7, which all but the 2-bit types hold.
func randomTensor(random *rand.Rand, t tensor.DType, shape tensor.Shape, deviation float64) *tensor.Dense {
	if tensor.IsFloat(t) {
		return Normal(random, deviation, shape...).To(t)
	}
	values := make([]int32, shape.Len())
	for i := range values {
		values[i] = random.Int32N(8)
	}
	return tensor.Of(shape, values...).To(t)
}

type syntaxError struct{ error }

type parser struct {
	scanner.Scanner
	kind   rune // of the current token
	token  string
	random *rand.Rand
	// The graph or subgraph that is being read, and the names in its scope.
	graph *graph.Graph
	names map[string]*graph.Value
}

func (p *parser) fail(format string, args ...any) {
	panic(syntaxError{fmt.Errorf("line %d: %s", p.Line, fmt.Sprintf(format, args...))})
}

// next returns the current token and moves to the one after it.
func (p *parser) next() string {
	token := p.token
	p.kind = p.Scan()
	p.token = p.TokenText()
	return token
}

func (p *parser) accept(token string) bool {
	if p.token != token {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail("got %q, want %q", p.token, token)
	}
}

// list calls item for each of the comma-separated items before a closing token.
func (p *parser) list(closing string, item func()) {
	for first := true; !p.accept(closing); first = false {
		if !first {
			p.expect(",")
		}
		item()
	}
}

func (p *parser) parseGraph() *graph.Graph {
	outerGraph, outerNames := p.graph, p.names
	g := &graph.Graph{}
	p.graph, p.names = g, map[string]*graph.Value{}
	for !p.accept("return") {
		if p.token != "input" && p.token != "capture" {
			p.assignment()
			continue
		}
		if p.next() == "capture" {
			g.Captures++
		}
		v := p.declaration()
		p.define(v.Name, v)
		g.Inputs = append(g.Inputs, v)
	}
	for more := true; more; more = p.accept(",") {
		v := p.operand()
		if v == nil {
			p.fail("an output cannot be left out")
		}
		g.Outputs = append(g.Outputs, v)
	}
	g.Sweep()
	p.graph, p.names = outerGraph, outerNames
	return g
}

// declaration reads a new name and its optional type.
func (p *parser) declaration() *graph.Value {
	if p.kind != scanner.Ident {
		p.fail("got %q, want a name or return", p.token)
	}
	v := &graph.Value{Name: p.next()}
	if typeNamed(p.token) != tensor.Invalid {
		v.Type, v.Shape = typeNamed(p.next()), p.shape()
	}
	return v
}

func (p *parser) define(name string, v *graph.Value) {
	if p.names[name] != nil {
		p.fail("%s is assigned twice", name)
	}
	p.names[name] = v
}

func (p *parser) assignment() {
	var declared []*graph.Value
	p.list("=", func() { declared = append(declared, p.declaration()) })
	v := p.operand()
	switch {
	case v != nil && v.Producer != nil && v.Name == "" && len(declared) > 0:
		v.Producer.Produce(declared...)
		for _, output := range declared {
			p.define(output.Name, output)
		}
	case v != nil && v.Constant() && len(declared) == 1:
		v.Name = declared[0].Name
		if v.Weight != nil {
			v.Weight.Name = v.Name
		}
		p.define(v.Name, v)
	default:
		p.fail("only a call or one constant can be assigned")
	}
}

func (p *parser) operand() *graph.Value {
	if p.kind != scanner.Ident || p.token == "Inf" || p.token == "NaN" {
		return graph.Const("", p.literal())
	}
	return p.operandFrom(p.next())
}

// operandFrom reads the rest of an operand that starts with a word.
func (p *parser) operandFrom(word string) *graph.Value {
	switch {
	case word == "_":
		return nil
	case word == "weight":
		return p.weight()
	case typeNamed(word) != tensor.Invalid:
		shape := p.shape()
		p.expect("{")
		values, _ := p.numbers("}")
		if len(values) != shape.Len() {
			p.fail("shape %v has %d elements, not %d", shape, shape.Len(), len(values))
		}
		return graph.Const("", tensor.Of(shape, values...).To(typeNamed(word)))
	case p.accept("("):
		return p.call(word)
	case p.names[word] == nil:
		p.fail("%s is not defined", word)
	}
	return p.names[word]
}

func (p *parser) weight() *graph.Value {
	t := tensor.Float32
	if typeNamed(p.token) != tensor.Invalid {
		t = typeNamed(p.next())
	}
	v, err := graph.FromWeight(weight.FromDense("", randomTensor(p.random, t, p.shape(), 0.5)))
	if err != nil {
		p.fail("%v", err)
	}
	return v
}

func (p *parser) call(name string) *graph.Value {
	var inputs []*graph.Value
	var attrs graph.Attrs
	p.list(")", func() {
		if p.kind != scanner.Ident || p.Peek() != '=' {
			inputs = append(inputs, p.operand())
			return
		}
		key := p.next()
		p.expect("=")
		attrs = attrs.With(key, p.attribute())
	})
	v := p.graph.Add(name, attrs, inputs...)
	v.Producer.Origin = &graph.Origin{Op: name, Opset: opset}
	return v
}

func (p *parser) attribute() any {
	switch {
	case p.kind == scanner.String:
		text, _ := strconv.Unquote(p.next()) // the scanner has checked it
		return text
	case p.accept("{"):
		g := p.parseGraph()
		p.expect("}")
		return g
	case typeNamed(p.token) != tensor.Invalid:
		return p.operand()
	}
	d := p.literal()
	if d.Type == tensor.Float32 {
		return scalarOrList(d.Shape, tensor.Values[float32](d))
	}
	ints := []int{}
	for _, x := range tensor.Values[int64](d) {
		ints = append(ints, int(x))
	}
	return scalarOrList(d.Shape, ints)
}

func scalarOrList[T any](shape tensor.Shape, values []T) any {
	if len(shape) == 0 {
		return values[0]
	}
	return values
}

// literal reads a number or a list of numbers, as int64 if all are written as integers and otherwise as float32.
func (p *parser) literal() *tensor.Dense {
	var d *tensor.Dense
	var integers bool
	if p.accept("[") {
		var values []float64
		values, integers = p.numbers("]")
		d = tensor.Vector(values...)
	} else {
		var value float64
		value, integers = p.number()
		d = tensor.Scalar(value)
	}
	if integers {
		return d.To(tensor.Int64)
	}
	return d.To(tensor.Float32)
}

func (p *parser) number() (value float64, integer bool) {
	sign := ""
	if p.token == "-" || p.token == "+" {
		sign = p.next()
	}
	integer = p.kind == scanner.Int
	value, err := strconv.ParseFloat(sign+p.token, 64)
	if err != nil {
		p.fail("got %q, want a number", p.token)
	}
	p.next()
	return value, integer
}

func (p *parser) numbers(closing string) (values []float64, integers bool) {
	integers = true
	p.list(closing, func() {
		value, integer := p.number()
		values, integers = append(values, value), integers && integer
	})
	return values, integers
}

// shape reads sizes in brackets. Without brackets, the shape is that of a scalar.
func (p *parser) shape() tensor.Shape {
	shape := tensor.Shape{}
	if !p.accept("[") {
		return shape
	}
	sizes, integers := p.numbers("]")
	if !integers || slices.ContainsFunc(sizes, func(size float64) bool { return size < 0 }) {
		p.fail("%v is not a shape", sizes)
	}
	for _, size := range sizes {
		shape = append(shape, int(size))
	}
	return shape
}

// typeNamed returns the numeric or boolean type with this name, or Invalid.
func typeNamed(name string) tensor.DType {
	for t := tensor.Float32; t <= tensor.Int2; t++ {
		if tensor.Convertible(t) && t.String() == name {
			return t
		}
	}
	return tensor.Invalid
}
