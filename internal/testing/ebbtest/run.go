package ebbtest

import (
	"errors"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Upload copies an array into a tensor.
func Upload(s *ebb.Scope, d *tensor.Dense) *ebb.Tensor {
	return s.Make(d.Type, d.Shape, func(data []byte) error {
		copy(data, d.Data)
		return nil
	})
}

// Download copies a tensor out.
func Download(x *ebb.Tensor) (d *tensor.Dense, err error) {
	err = x.ViewBytes(func(data []byte) error {
		d = tensor.NewDense(x.DType(), x.Shape())
		copy(d.Data, data)
		return nil
	})
	return d, err
}

// Run runs a model in a scope of its own, on inputs in the model's order.
func Run(t testing.TB, rt *ebb.Runtime, model *ebb.Model, inputs ...*tensor.Dense) (results []*tensor.Dense, err error) {
	t.Helper()
	s, tensors := rt.Scope(t.Context()), ebb.Inputs{}
	defer func() { err = errors.Join(err, s.Close()) }()
	for i, p := range model.Inputs() {
		tensors[p.Name] = Upload(s, inputs[i])
	}
	outputs, err := model.Run(s, tensors)
	if err != nil {
		return nil, err
	}
	for _, p := range model.Outputs() {
		d, err := Download(outputs[p.Name])
		if err != nil {
			return nil, err
		}
		results = append(results, d)
	}
	return results, nil
}

// Specs describes inputs in the model's order.
func Specs(model *ebb.Model, inputs ...*tensor.Dense) map[string]ebb.Spec {
	specs := map[string]ebb.Spec{}
	for i, p := range model.Inputs() {
		specs[p.Name] = ebb.Spec{Shape: inputs[i].Shape, Data: inputs[i].Data}
	}
	return specs
}
