package oip

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// RequestOptions says what a request must contain, and how to wait for its memory.
type RequestOptions struct {
	// Inputs are the model's inputs.
	Inputs []feed.Port
	// Lenient accepts what NumPy files hold: inputs of other numeric types, and a single input without a name.
	Lenient bool
	// Admit is called before each allocation, and may wait or refuse. It gets the shapes and the
	// total bytes of the inputs described so far. Complete means that they are enough to plan a run.
	Admit func(shapes map[string][]int, bytes int64, complete bool) error
	// Outputs, if set, is called before Admit once it is known which outputs the request names, which may
	// be only after the inputs' data. No names stand for all the outputs.
	Outputs func(names []string)
}

// Request is an inference request that has been read.
type Request[T feed.Tensor] struct {
	// Names lists the keys of Tensors in the order of the message.
	Names   []string
	Tensors map[string]T

	id         string
	parameters parameters
	outputs    []entry
}

// A requestReader is a reader that checks each tensor against a model's inputs.
type requestReader[T feed.Tensor] struct {
	reader[T]
	RequestOptions
	request *Request[T]
}

// ReadRequest reads an inference request. Its tensors have the types that the model wants.
func ReadRequest[T feed.Tensor](alloc Allocator[T], body Body, options RequestOptions) (*Request[T], error) {
	if body.Head == 0 {
		var err error
		body, err = withHead(body, options.Inputs)
		if err != nil {
			return nil, fmt.Errorf("the header %s is 0, so the body should be one input's raw data, but %w", HeadLength, err)
		}
	}
	request := &Request[T]{Tensors: map[string]T{}}
	r := &requestReader[T]{RequestOptions: options, request: request}
	r.reader = reader[T]{
		alloc: alloc, list: "inputs", tensors: request.Tensors,
		check: r.match, onlyType: r.declaredType, admit: r.admitInputs, otherKey: request.member,
	}
	if err := r.read(body); err != nil {
		return nil, err
	}
	request.Names = r.names()
	return request, nil
}

func (r *Request[T]) member(s *scanner, key string) error {
	switch key {
	case "id":
		return s.decode(key, &r.id)
	case "parameters":
		return s.decode(key, &r.parameters)
	case "outputs":
		return s.decode(key, &r.outputs)
	}
	return s.skip(key)
}

func portNames(ports []feed.Port) (all []string) {
	for _, p := range ports {
		all = append(all, p.Name)
	}
	return all
}

// match finds the model input that an entry is for, and checks its type and shape.
func (r *requestReader[T]) match(e *entry) error {
	at := slices.Index(portNames(r.Inputs), e.Name)
	if at < 0 && r.Lenient && r.hasOneInput() && (e.Name == "" || e.Name == "arr_0") {
		at = 0
	}
	if at < 0 {
		return fmt.Errorf("the model has no such input, only %q", portNames(r.Inputs))
	}
	p := r.Inputs[at]
	e.Name = p.Name // so that errors name the input, even if its array had no name
	declared, wanted := graph.Port{Name: p.Name, Type: p.Type, Shape: p.Shape}, p.Type
	if wanted == 0 {
		wanted = e.sent
	}
	if convertible := r.Lenient && tensor.Convertible(e.sent) && tensor.Convertible(wanted); e.sent != onWire(wanted) && !convertible {
		return fmt.Errorf("it is %s, and the model wants %s", e.Datatype, typeNames[onWire(wanted)])
	}
	if box.IsMap(wanted) && (wanted != tensor.Map || tensor.Shape(e.Shape).Len() != 1) {
		return errors.New("only a single map can be sent, as one string of JSON")
	}
	if !declared.Accepts(e.Shape) {
		return fmt.Errorf("its shape is %v, and the model wants %v", e.Shape, p.Shape)
	}
	e.wanted = wanted
	return nil
}

// hasOneInput reports whether the model needs no input but its first.
func (r *requestReader[T]) hasOneInput() bool {
	return len(r.Inputs) > 0 && !slices.ContainsFunc(r.Inputs[1:], func(p feed.Port) bool { return !p.Optional })
}

// declaredType returns the only type that the model accepts for an entry, or 0 if there are several.
// It lets data be parsed before the entry's datatype, or even its name, has arrived.
func (r *requestReader[T]) declaredType(e *entry) (only tensor.DType) {
	for _, p := range r.Inputs {
		switch {
		case e.named && p.Name != e.Name:
		case r.Lenient || only != 0 && only != onWire(p.Type) || p.Type == 0:
			return 0
		default:
			only = onWire(p.Type)
		}
	}
	return only
}

// admitInputs tells the caller about the inputs that have been described so far.
func (r *requestReader[T]) admitInputs() error {
	shapes, size := map[string][]int{}, int64(0)
	for _, e := range r.entries {
		if e.wanted != 0 {
			shapes[e.Name] = e.Shape
			size += e.bytes(e.wanted)
		}
	}
	complete := len(shapes) == len(r.entries) && !slices.ContainsFunc(r.Inputs, func(p feed.Port) bool {
		_, given := shapes[p.Name]
		return p.Type == 0 || !given && !p.Optional
	})
	if r.Outputs != nil && (r.headRead || r.request.outputs != nil) {
		r.Outputs(r.request.OutputNames())
	}
	return r.Admit(shapes, size, complete)
}

// OutputNames returns the outputs that the request names, or nil if it wants them all.
func (r *Request[T]) OutputNames() (names []string) {
	for _, e := range r.outputs {
		names = append(names, e.Name)
	}
	return names
}

// Reply returns a reply that lists the requested outputs. The caller runs the model and fills in their tensors.
func (r *Request[T]) Reply(model string, outputs []feed.Port) (*Message, error) {
	reply, known := &Message{ID: r.id, Model: model, Strict: r.parameters.Strict}, portNames(outputs)
	asked := r.outputs
	if len(asked) == 0 {
		for _, name := range known {
			asked = append(asked, entry{Name: name})
		}
	}
	for _, e := range asked {
		p := e.Parameters
		switch {
		case !slices.Contains(known, e.Name):
			return nil, fmt.Errorf("the model has no output %.100q, only %q", e.Name, known)
		case p.Classification != 0 || p.SharedMemory != "":
			return nil, errors.New("the classification and shared memory extensions are not supported")
		case !slices.ContainsFunc(reply.Tensors, func(t Named) bool { return t.Name == e.Name }):
			reply.Tensors = append(reply.Tensors, Named{Name: e.Name, Binary: p.Binary == nil && r.parameters.AllBinary || p.Binary != nil && *p.Binary})
		}
	}
	return reply, nil
}
