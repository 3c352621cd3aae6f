package oip

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run/engine"
)

// Service answers requests with one model.
type Service struct {
	Name  string
	Model *ebb.Model
	// Budget is that of the model's runtime.
	Budget int64
	// Lenient takes what NumPy files hold: inputs of other types, and one without a name.
	Lenient bool
	// Planned, if set, is told what a request will need, as soon as that is known.
	Planned func(*ebb.Plan)
}

// A request is a reader that knows a model.
type request struct {
	reader
	*Service
	body            Body
	ports           []ebb.Port
	planned, within bool

	id         string
	parameters parameters
	outputs    []entry
}

// Infer reads a request into a scope and runs it. The reply's tensors belong to the scope.
func (v *Service) Infer(s *ebb.Scope, body Body) (*Message, error) {
	r := &request{Service: v, body: body, ports: v.Model.Inputs()}
	r.reader = reader{scope: s, list: "inputs", check: r.match, guess: r.onlyType, admit: r.takeTurn, other: r.member}
	if err := r.read(body); err != nil {
		return nil, err
	}
	reply, err := r.reply()
	if err != nil {
		return nil, err
	}
	inputs := ebb.Inputs{}
	for _, e := range r.entries {
		inputs[e.Name] = e.tensor // moving it would take a plan other than the one that admitted it
		defer e.tensor.Release()
	}
	outputs, err := v.Model.Run(s, inputs)
	if err != nil {
		return nil, err
	}
	for i, t := range reply.Tensors {
		reply.Tensors[i].Tensor = outputs[t.Name]
		delete(outputs, t.Name)
	}
	for _, unwanted := range outputs {
		unwanted.Release()
	}
	reply.Tensors = slices.DeleteFunc(reply.Tensors, func(t Named) bool { return t.Tensor == nil })
	return reply, nil
}

func (r *request) member(s *scanner, key string) error {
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

func names(ports []ebb.Port) (all []string) {
	for _, p := range ports {
		all = append(all, p.Name)
	}
	return all
}

func (r *request) match(e *entry) error {
	at := slices.Index(names(r.ports), e.Name)
	if at < 0 && r.Lenient && len(r.ports) == 1 && (e.Name == "" || e.Name == "arr_0") {
		at = 0
	}
	if at < 0 {
		return fmt.Errorf("the model has no such input, only %q", names(r.ports))
	}
	p := r.ports[at]
	declared, wanted := graph.Port{Name: p.Name, Type: p.Type, Shape: p.Shape}, p.Type
	if wanted == 0 {
		wanted = e.sent
	}
	if convertible := r.Lenient && tensor.Convertible(e.sent) && tensor.Convertible(wanted); e.sent != wanted && !convertible {
		return fmt.Errorf("it is %s, and the model wants %s", e.Datatype, typeNames[wanted])
	}
	if !declared.Accepts(e.Shape) {
		return fmt.Errorf("its shape is %v, and the model wants %v", e.Shape, p.Shape)
	}
	e.Name, e.wanted = p.Name, wanted
	return nil
}

func (r *request) onlyType(e *entry) (only ebb.DType) {
	for _, p := range r.ports {
		switch {
		case e.named && p.Name != e.Name:
		case r.Lenient || only != 0 && only != p.Type || p.Type == 0:
			return 0
		default:
			only = p.Type
		}
	}
	return only
}

// takeTurn waits for the quota of inputs. If all shapes are known it refuses what can never
// fit, and leaves room for just this run. Until then the size of the body stands in.
func (r *request) takeTurn() error {
	specs, size := map[string]ebb.Spec{}, int64(0)
	for _, e := range r.entries {
		if e.wanted != 0 {
			specs[e.Name], size = ebb.Spec{Shape: e.Shape}, size+e.bytes(e.wanted)
		}
	}
	known := len(specs) == len(r.entries) && !slices.ContainsFunc(r.ports, func(p ebb.Port) bool {
		_, given := specs[p.Name]
		return p.Type == 0 || !given && !p.Optional
	})
	run := int64(0)
	switch {
	case known && !r.planned:
		p, err := r.Model.Plan(specs)
		if err != nil {
			return err
		}
		if r.planned, size, run = true, max(p.Inputs, p.Outputs), p.Peak-p.Inputs; r.Planned != nil {
			r.Planned(p)
		}
	case r.within:
		return nil
	default:
		size = max(size, min(r.body.Size/2, r.Budget)) // the text of a float has twice its bytes or more
	}
	r.within = true
	return r.scope.Admit(size, run)
}

// reply returns the reply, but for its tensors' values.
func (r *request) reply() (*Message, error) {
	reply, known := &Message{ID: r.id, Model: r.Name}, names(r.Model.Outputs())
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

// Services returns a service for each model.
func Services(rt *ebb.Runtime, models map[string]*ebb.Model) (map[string]*Service, error) {
	services := map[string]*Service{}
	for name, model := range models {
		if err := CheckName(name); err != nil {
			return nil, err
		}
		if model == nil {
			return nil, fmt.Errorf("model %q is nil", name)
		}
		if err := checkModel(model); err != nil {
			return nil, fmt.Errorf("model %q cannot be served: %w", name, err)
		}
		services[name] = &Service{Name: name, Model: model, Budget: rt.Stats().Budget}
	}
	return services, nil
}

// IsOurs reports whether an error of Infer is the server's fault, and not the request's.
func IsOurs(err error) bool {
	_, panicked := errors.AsType[*engine.PanicError](err)
	_, unread := errors.AsType[*fs.PathError](err)
	return panicked || unread || errors.Is(err, weight.ErrChanged)
}
