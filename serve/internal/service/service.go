// Package service runs a model on requests of the Open Inference Protocol. The HTTP handler
// and the NATS worker both use it.
package service

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/engine"
)

// Service answers requests with one model.
type Service struct {
	Name, Version string
	Model         *Reloading[*ebb.Model]
	// Budget is the budget of the model's runtime.
	Budget int64
	// Lenient accepts what NumPy files hold. See [oip.RequestOptions].
	Lenient bool
	// Planned, if set, is called with a request's plan as soon as that is known.
	Planned func(*ebb.Plan)

	peaks *recentPeaks
}

// ForModels returns a service for each model, by name.
func ForModels(rt *ebb.Runtime, models map[string]*ebb.Model, log *slog.Logger) (map[string]*Service, error) {
	services := map[string]*Service{}
	for name, model := range models {
		if err := oip.CheckName(name); err != nil {
			return nil, err
		}
		if model == nil {
			return nil, fmt.Errorf("model %q is nil", name)
		}
		if err := checkTypes(model); err != nil {
			return nil, fmt.Errorf("model %q cannot be served: %w", name, err)
		}
		services[name] = &Service{Name: name, Version: "1", Model: NewReloading(name, model, checkTypes, log), Budget: rt.Stats().Budget, peaks: new(recentPeaks)}
	}
	return services, nil
}

// checkTypes fails if a model declares an input or an output that the protocol cannot carry.
func checkTypes(model *ebb.Model) error {
	for _, p := range append(model.Inputs(), model.Outputs()...) {
		if _, err := oip.TypeName(p.Type); err != nil && p.Type != 0 {
			return fmt.Errorf("%q: %w", p.Name, err)
		}
	}
	return nil
}

// Infer reads a request into a scope and runs it. The reply's tensors belong to the scope.
func (v *Service) Infer(s *ebb.Scope, body oip.Body) (*oip.Message, error) {
	model, done := v.Model.Use((*run.Scope)(s).Context())
	defer done()
	a := &admission{Service: v, model: model, scope: s, bodyBytes: body.Size}
	options := oip.RequestOptions{Inputs: feed.Ports(append(model.Inputs(), model.Defaults()...)), Lenient: v.Lenient, Admit: a.admit, Outputs: a.setOutputs}
	request, err := oip.ReadRequest(Allocator(s), body, options)
	if err != nil {
		return nil, err
	}
	reply, err := request.Reply(v.Name, feed.Ports(model.Outputs()))
	if err != nil {
		return nil, err
	}
	// The inputs are released after the run and not moved into it, because moved inputs
	// would need a different plan from the one that the request was admitted with.
	for _, name := range request.Names {
		defer request.Tensors[name].Release()
	}
	outputs, err := only(model, request.OutputNames()).Run(s, request.Tensors)
	if err != nil {
		return nil, err
	}
	v.peaks.add(s)
	requested := reply.Tensors
	reply.Tensors, reply.Version = nil, v.Version
	for _, t := range requested {
		if output := outputs[t.Name]; output != nil { // an optional output may be missing
			t.Tensor = output
			reply.Tensors = append(reply.Tensors, t)
		}
	}
	return reply, nil
}

// only returns the part of a model that computes the outputs which a request names.
func only(model *ebb.Model, outputs []string) *ebb.Model {
	if len(outputs) > 0 {
		if part, err := model.Only(outputs...); err == nil { // an unknown name is reported with the reply
			return part
		}
	}
	return model
}

// Allocator returns what creates the tensors of a message in a scope.
func Allocator(s *ebb.Scope) oip.Allocator[*ebb.Tensor] {
	return oip.Allocator[*ebb.Tensor]{
		Allocator: feed.NewAllocator(s, ebb.FromStrings),
		MakeStrings: func(shape []int, size int, fill func([]byte) error) (*ebb.Tensor, error) {
			t := (*ebb.Tensor)((*run.Scope)(s).MakeBoxed("FromStrings", ebb.String, shape, size, fill))
			return t, feed.Cause(t)
		},
	}
}

// IsServerFault reports whether an error from Infer was caused by the server and not by the request.
func IsServerFault(err error) bool {
	_, panicked := errors.AsType[*engine.PanicError](err)
	_, unreadable := errors.AsType[*fs.PathError](err)
	return panicked || unreadable || errors.Is(err, weight.ErrChanged)
}
