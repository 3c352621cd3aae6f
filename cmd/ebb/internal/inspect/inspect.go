// Package inspect says what a model holds, even one that ebb cannot run.
package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Summary describes a model. Its operators are counted in all subgraphs, with functions expanded.
type Summary struct {
	Inputs      []Port           `json:"inputs"`
	Defaults    []Port           `json:"defaults,omitempty"` // the inputs that have a default value
	Outputs     []Port           `json:"outputs"`
	Metadata    Metadata         `json:"metadata"`
	Opset       int              `json:"opset"`
	Operators   map[string]int   `json:"operators"`
	WeightBytes map[string]int64 `json:"weight_bytes"` // by type, as stored
	Largest     []Weight         `json:"largest_weights"`
	Weights     []ListedWeight   `json:"weights"`
	// Unsupported has a reason for each kind of node that ebb refuses, as far as can be told without inputs.
	Unsupported []string `json:"unsupported"`
}

// Port is an input or an output.
type Port struct {
	Name  string   `json:"name"`
	Type  string   `json:"type"`
	Shape []int    `json:"shape"`
	Axes  []string `json:"axes,omitempty"`
	Text  string   `json:"-"`
}

// Metadata is what the file says about the model.
type Metadata struct {
	Producer        string            `json:"producer,omitempty"`
	ProducerVersion string            `json:"producer_version,omitempty"`
	Description     string            `json:"description,omitempty"`
	Version         int64             `json:"version,omitempty"`
	Properties      map[string]string `json:"properties,omitempty"`
}

// Lines describes the metadata for people. Long texts are shortened, since some hold a whole vocabulary.
func (m Metadata) Lines() (lines []string) {
	add := func(name, text string) {
		const maxRunes = 100
		line := fmt.Sprintf("%s: %.*q", name, maxRunes, text)
		if utf8.RuneCountInString(text) > maxRunes {
			line += fmt.Sprintf("… (%d bytes, all of them with --json)", len(text))
		}
		lines = append(lines, line)
	}
	if m.Producer != "" {
		add("producer", strings.TrimSpace(m.Producer+" "+m.ProducerVersion))
	}
	if m.Version != 0 {
		lines = append(lines, fmt.Sprint("version: ", m.Version))
	}
	if m.Description != "" {
		add("description", m.Description)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Properties)) {
		add(strconv.Quote(key), m.Properties[key])
	}
	return lines
}

// Weight is one constant.
type Weight struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	Bytes int64  `json:"bytes"`
}

func portsOf(declared []graph.Port) []Port {
	ports := []Port{}
	for _, p := range declared {
		ports = append(ports, Port{p.Name, p.Type.String(), p.Shape, p.Axes, p.String()})
	}
	return ports
}

// File describes an ONNX file.
func File(name string) (*Summary, error) {
	m, err := onnx.OpenEditable(name)
	if err != nil {
		return nil, err
	}
	s := &Summary{Inputs: portsOf(m.Inputs), Outputs: portsOf(m.Outputs), Operators: map[string]int{}, WeightBytes: map[string]int64{}, Unsupported: []string{}}
	for _, d := range m.Defaults {
		s.Defaults = append(s.Defaults, portsOf([]graph.Port{d.Port})...)
	}
	metadata, err := m.ReadMetadata()
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	s.Metadata = Metadata(metadata)
	var constants []*graph.Value
	seen, refused := map[*graph.Value]bool{}, map[string]bool{}
	collect := func(values []*graph.Value) {
		for _, v := range values {
			if v != nil && v.Constant() && !seen[v] {
				constants, seen[v] = append(constants, v), true
			}
		}
	}
	err = m.Graph.Walk(func(g *graph.Graph) error {
		collect(g.Outputs)
		for _, n := range g.Nodes {
			collect(n.Inputs)
			s.Operators[n.Op], s.Opset = s.Operators[n.Op]+1, max(s.Opset, n.Origin.Opset)
			if problem := whyUnsupported(n); problem != "" && !refused[n.Origin.Op] {
				s.Unsupported, refused[n.Origin.Op] = append(s.Unsupported, problem), true
			}
		}
		return nil
	})
	for _, v := range constants {
		s.Largest = append(s.Largest, weightOf(v))
		s.WeightBytes[v.Type.String()] += weightOf(v).Bytes
	}
	if err == nil {
		s.Weights, err = listWeights(m, constants)
	}
	slices.SortStableFunc(s.Largest, func(a, b Weight) int { return cmp.Compare(b.Bytes, a.Bytes) })
	s.Largest = append([]Weight{}, s.Largest[:min(len(s.Largest), 5)]...)
	return s, errors.Join(err, m.Close())
}

func whyUnsupported(n *graph.Node) string {
	if def := op.Lookup(n.Op); def == nil || def.Internal {
		return fmt.Sprintf("ebb does not have the operator %q (a Go program can add it with ebb.WithOperator)", n.Op)
	}
	if err := op.Upgrade(new(graph.Graph), n); err != nil {
		return err.Error()
	}
	return ""
}
