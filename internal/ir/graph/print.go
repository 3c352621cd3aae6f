package graph

import (
	"fmt"
	"go/token"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxPrintedElements is the size of the largest constant whose elements are printed.
const maxPrintedElements = 8

// String prints the graph with one node on each line, for tests and debugging. The form is
// the one that graphtest.Parse reads, but weights and large constants show only their type and shape.
func (g *Graph) String() string { return printGraph(g, "") }

// A printer gives each value of one graph a unique name.
type printer struct {
	names  map[*Value]string
	taken  map[string]bool
	serial int // of the last name that was made up
	indent string
}

func printGraph(g *Graph, indent string) string {
	p := &printer{names: map[*Value]string{}, taken: map[string]bool{}, indent: indent}
	var text strings.Builder
	for i, v := range g.Inputs {
		keyword := "input"
		if i >= len(g.Inputs)-g.Captures {
			keyword = "capture"
		}
		fmt.Fprintf(&text, "%s%s %s\n", indent, keyword, p.declaration(v))
	}
	for _, n := range g.Nodes {
		outputs := strings.Join(formatEach(n.Outputs, p.declaration), ", ")
		arguments := append(formatEach(n.Inputs, p.operand), formatEach(n.Attrs, p.attribute)...)
		fmt.Fprintf(&text, "%s%s = %s(%s)\n", indent, outputs, n.Op, strings.Join(arguments, ", "))
	}
	fmt.Fprintf(&text, "%sreturn %s\n", indent, strings.Join(formatEach(g.Outputs, p.operand), ", "))
	return text.String()
}

// name returns the value's own name if that is an identifier and is not taken, and otherwise makes one up.
func (p *printer) name(v *Value) string {
	if p.names[v] == "" {
		name := v.Name
		for !token.IsIdentifier(name) || p.taken[name] {
			p.serial++
			name = fmt.Sprint("v", p.serial)
		}
		p.names[v], p.taken[name] = name, true
	}
	return p.names[v]
}

func (p *printer) declaration(v *Value) string {
	if !v.Known() {
		return p.name(v)
	}
	return p.name(v) + " " + formatType(v)
}

func (p *printer) operand(v *Value) string {
	switch {
	case v == nil:
		return "_"
	case !v.Constant():
		return p.name(v)
	case v.Const != nil && tensor.Convertible(v.Type) && v.Shape.Len() <= maxPrintedElements && (v.Weight == nil || v.Shape.Len() == 1):
		return formatConstant(v)
	case v.Type == tensor.Float32:
		return "weight" + v.Shape.String()
	}
	return "weight " + formatType(v)
}

func (p *printer) attribute(a Attr) string {
	text := fmt.Sprint(a.Value)
	switch v := a.Value.(type) {
	case *Graph:
		text = "{\n" + printGraph(v, p.indent+"  ") + p.indent + "}"
	case *Value:
		text = p.operand(v)
	case string:
		text = strconv.Quote(v)
	case float32:
		text = formatFloat(v)
	case []float32:
		text = "[" + strings.Join(formatEach(v, formatFloat), ",") + "]"
	case []int:
		text = "[" + strings.Join(formatEach(v, strconv.Itoa), ",") + "]"
	}
	return a.Name + "=" + text
}

func formatType(v *Value) string {
	if len(v.Shape) == 0 {
		return v.Type.String()
	}
	return v.Type.String() + v.Shape.String()
}

// formatConstant leaves out the type of a float32 or int64 scalar or vector, since the decimal point tells them apart.
func formatConstant(v *Value) string {
	elements := formatEach(tensor.Values[float32](v.Const), formatFloat)
	if !tensor.IsFloat(v.Type) && !tensor.IsTinyFloat(v.Type) {
		elements = formatEach(tensor.Values[int64](v.Const), func(x int64) string { return strconv.FormatInt(x, 10) })
	}
	text := strings.Join(elements, ",")
	switch {
	case v.Type != tensor.Float32 && v.Type != tensor.Int64, len(v.Shape) > 1, len(elements) == 0:
		return formatType(v) + "{" + text + "}"
	case len(v.Shape) == 1:
		return "[" + text + "]"
	}
	return text
}

// formatFloat prints six digits, so that the text does not depend on how a machine rounds the last bit.
func formatFloat(x float32) string {
	text := fmt.Sprintf("%.6g", x)
	if !strings.ContainsAny(text, ".eIN") {
		text += ".0"
	}
	return text
}

func formatEach[T any](items []T, format func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return texts
}
